#include "membership/swim/anti_entropy/joiner.h"

#include <algorithm>

namespace rollcall::swim {

void Joiner::set_seeds(const std::vector<Address>& addresses) {
  std::ranges::sort(seeds_, {}, &Seed::address);
  std::vector<Seed> seeds;
  seeds.reserve(addresses.size());
  for (const Address& address : addresses) {
    const auto old_seed = std::ranges::lower_bound(seeds_, address, {}, &Seed::address);
    const bool is_retained = old_seed != seeds_.end() && old_seed->address == address;
    seeds.push_back(is_retained ? *old_seed : Seed{.address = address});
    has_new_seeds_ = has_new_seeds_ || !is_retained;
  }
  seeds_ = std::move(seeds);
  std::ranges::shuffle(seeds_, random_);
  if (!has_new_seeds_) return;
  restart_rounds();
  // The agent passes a long list in windows; continue with the next as within one.
  found_singleton_ = found_singleton_ || was_last_seed_alone_;
}

void Joiner::restart_rounds() {
  next_round_ = now_;
  round_count_ = 0;
}

void Joiner::send_reverse_hello(const Address& address) {
  if (!reverse_hello_limiter_.try_acquire(now_)) return;
  if (reverse_seed_.address != address) reverse_seed_ = {.address = address};
  send_hello(reverse_seed_);
}

bool Joiner::is_member(const Seed& seed) const {
  if (view_.get_self().get_record().has_address(seed.address)) return true;
  if (const Member* member = seed.responder ? view_.find(seed.responder.position) : nullptr) {
    if (member == &view_.get_self()) return seed.responder == member->get_contact();
    if (member->is_live() && member->get_record().has_address(seed.responder.address)) return true;
  }
  return view_.find_next(0, [&](const Member& member) {
    return member.is_live() && member.get_record().has_address(seed.address);
  }) != nullptr;
}

Instant Joiner::get_next_deadline() const {
  const bool has_round = !seeds_.empty() && (is_alone() || has_new_seeds_ || found_singleton_);
  return std::min(has_round ? next_round_ : kNever, next_keepalive_);
}

void Joiner::run_timers() {
  if (now_ >= next_keepalive_) send_keepalives();
  if (now_ < next_round_) return;
  const Backoff& backoff = kProtocol.hello_backoff;
  next_round_ = now_ + (is_alone() ? backoff.get_delay(round_count_) : backoff.maximum);
  if (backoff.get_delay(round_count_) < backoff.maximum) ++round_count_;
  has_new_seeds_ = is_joining_ = false;
  const bool is_selected =
      random_.draw_below(view_.get_counts().live_count + 1) < kProtocol.hello_senders_per_round;
  if (!std::exchange(found_singleton_, false) && !is_selected) return;
  // Each is_member() call scans the view, so limit the seeds examined per round.
  const std::size_t max_scan_count = std::min<std::size_t>(seeds_.size(), 64);
  for (std::size_t scan_count = 0, hello_count = 0;
       scan_count < max_scan_count && hello_count < kProtocol.hellos_per_round; ++scan_count) {
    Seed& seed = seeds_[seed_index_++ % seeds_.size()];
    if (is_member(seed)) continue;
    ++hello_count;
    was_last_seed_alone_ = false;
    send_hello(seed);
    if (seed.unanswered_count > kProtocol.silent_seed_threshold && is_alone())
      diagnostics_.raise_diagnostic({Diagnostic::Kind::kSilentSeed, seed.address});
  }
}

void Joiner::send_hello(Seed& seed) {
  if (seed.unanswered_count++ == 0) seed.token = random_();
  // With its networks, the largest record would leave no capacity for a Hello's padding.
  NodeRecord self = view_.get_self().get_record();
  self.networks.clear();
  peer::Message hello{.token = seed.token,
                      .body = peer::Hello{},
                      .records = {{&self, view_.get_self().get_position()}}};
  channel_.send_message({.address = seed.address}, hello, Route::kUdp);
}

void Joiner::handle_hello(const peer::Message& message) {
  if (identity_.has_name_conflict() || identity_.has_left()) return;
  peer::Welcome welcome;
  if (const Member* holder = view_.find(message.header.sender.position)) {
    welcome.name_owner = holder->get_contact();
    welcome.name_owner_status = holder->get_effective_status();
  }
  welcome.is_alone = is_alone();
  if (welcome.is_alone) welcomed_alone_at_ = now_;
  welcome.generation_clock = identity_.read_generation_clock();
  channel_.send_message(message.header.sender, {.token = message.token, .body = welcome},
                        Route::kUdp);
}

void Joiner::handle_welcome(const peer::Message& message, const peer::Welcome& welcome) {
  const auto matches_token = [&](const Seed& seed) {
    return seed.unanswered_count > 0 && seed.token == message.token;
  };
  const auto listed_seed = std::ranges::find_if(seeds_, matches_token);
  if (listed_seed == seeds_.end() && !matches_token(reverse_seed_)) return;
  Seed& seed = listed_seed == seeds_.end() ? reverse_seed_ : *listed_seed;
  const Contact& sender = message.header.sender;
  seed.unanswered_count = 0;
  seed.responder = sender;
  // The token proves that the sender is reachable there, whichever address it advertises.
  channel_.set_reply_address(seed.address);
  diagnostics_.clear_for_address(seed.address);
  if (sender == view_.get_self().get_contact()) return;

  // The header carried the reported status of the current generation, with its incarnation.
  if (welcome.name_owner &&
      welcome.name_owner.generation != view_.get_self().get_record().generation)
    identity_.handle_reported_status(welcome.name_owner, {.status = welcome.name_owner_status});
  if (sender.position == view_.get_self().get_position()) return;
  if (identity_.has_name_conflict()) {
    round_count_ = 0;
    return;
  }
  const Member* conflicting_node = view_.find(sender.position);
  if (conflicting_node && conflicting_node->is_live() &&
      conflicting_node->get_record().generation != sender.generation &&
      !conflicting_node->get_record().has_address(sender.address)) {
    // The sender must first resolve its name conflict with the current holder.
    channel_.send_message(sender, {.records = {view_.to_gossip_entry(*conflicting_node)}},
                          Route::kUdp);
    return;
  }
  if (is_alone() && view_.get_counts().lost_count == 0 && !is_joining_)
    identity_.adopt_generation_clock(welcome.generation_clock);
  join_via_seed(sender);
  start_keepalives(channel_.get_reply_contact());
  if (!welcome.is_alone) return;
  crash_detector_.watch_new_member(channel_.get_reply_contact(), now_);
  // This node may be the only one with the seed list.
  found_singleton_ = was_last_seed_alone_ = true;
  next_round_ = std::min(next_round_, now_ + kProtocol.delay_after_singleton);
}

void Joiner::join_via_seed(const Contact& seed) {
  if (is_alone()) anti_entropy_.expect_first_view();
  channel_.send_message(
      seed, channel_.make_message_with_self(peer::Gossip{}, {peer::kFullRingSpan}), Route::kUdp);
  // One seed's view suffices initially. If another's differs, its members will make contact.
  if (is_alone() && std::exchange(is_joining_, true)) return;
  channel_.send_ping(seed, Route::kUdp);
}

void Joiner::handle_join(const Contact& member, Instant sent_at) {
  crash_detector_.watch_new_member(member, sent_at);
  if (now_ < welcomed_alone_at_ + kProtocol.max_round_trip) start_keepalives(member);
}

void Joiner::start_keepalives(const Contact& peer) {
  if (keepalive_targets_.size() >= kProtocol.max_join_keepalive_peers) return;
  keepalive_targets_.push_back({peer, now_ + kProtocol.join_keepalive_time});
  next_keepalive_ = std::min(next_keepalive_, now_ + kProtocol.join_keepalive_interval);
}

void Joiner::send_keepalives() {
  std::erase_if(keepalive_targets_, [this](const KeepaliveTarget& target) {
    if (std::ranges::contains(crash_detector_.get_observers(), target.peer)) return true;
    channel_.send_message(target.peer, {.body = peer::Gossip{}}, Route::kUdp);
    return now_ > target.needed_until;
  });
  next_keepalive_ = keepalive_targets_.empty() ? kNever : now_ + kProtocol.join_keepalive_interval;
}

}  // namespace rollcall::swim
