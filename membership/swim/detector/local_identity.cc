#include "membership/swim/detector/local_identity.h"

#include "membership/swim/state/precedence.h"

namespace rollcall::swim {

void LocalIdentity::update_record(const std::function<void(NodeRecord&)>& mutate) {
  NodeRecord record = view_.get_self().get_record();
  mutate(record);
  if (has_left() || record == view_.get_self().get_record()) return;
  ++record.incarnation;
  disseminator_.publish_record(record);
}

void LocalIdentity::handle_reported_status(const Contact& holder,
                                           peer::ReportedStatus reported_status) {
  if (has_left() || reported_status.status.state == State::kMissing) return;
  const Contact self = view_.get_self().get_contact();
  if (holder.generation == self.generation) return refute_status(reported_status);

  const bool is_later = holder.generation > self.generation;
  const bool has_joined = view_.get_counts().live_count > 0;
  if (!reported_status.status.is_live() ||
      view_.get_self().get_record().has_address(holder.address)) {
    conflict_until_ = kDistantPast;
    // The members that knew this instance have reported it as restarted.
    if (is_later) start_generation_after(holder.generation, has_joined);
    return;
  }
  // Once this node has joined, an earlier holder is only a stale record.
  if (has_joined && !is_later) return;
  if (!has_joined) conflict_until_ = now_ + kProtocol.conflict_lifetime;
  conflicting_node_ = holder;
  if (conflict_ping_limiter_.try_acquire(now_)) channel_.send_ping(holder, Route::kUdp);
}

void LocalIdentity::refute_status(peer::ReportedStatus reported_status) {
  NodeRecord record = view_.get_self().get_record();
  if (reported_status.status.state == State::kAlive) return;
  if (is_final(reported_status.status)) return start_generation_after(record.generation, true);
  if (reported_status.incarnation >= record.incarnation) {
    ++counters_.refutation_count;
    health_.increment_score();
    record.incarnation = reported_status.incarnation.get_next();
    disseminator_.publish_record(record);
  }
  // The verdict may arrive after the preceding suspicion was refuted.
  if (reported_status.status.state == State::kFailed &&
      reported_status.incarnation >= min_unfailed_incarnation_) {
    min_unfailed_incarnation_ = reported_status.incarnation.get_next();
    listener_.on_node_changed(Change::kRecovered, record);
  }
}

Generation LocalIdentity::read_generation_clock() const {
  return Generation(first_generation_ + (now_ - started_at_) / 1us);
}

void LocalIdentity::adopt_generation_clock(Generation seed_clock) {
  if (seed_clock.get_value() <= read_generation_clock() + kProtocol.max_wall_clock_lag / 1us)
    return;
  first_generation_ = seed_clock;
  started_at_ = now_;
  if (seed_clock > view_.get_self().get_record().generation)
    start_generation_after(seed_clock, false);
}

void LocalIdentity::start_generation_after(Generation generation, bool was_failed) {
  NodeRecord record = view_.get_self().get_record();
  record.generation = generation.get_next();
  record.incarnation = min_unfailed_incarnation_ = {};
  disseminator_.publish_record(record);
  if (was_failed) listener_.on_node_changed(Change::kRecovered, record);
}

}  // namespace rollcall::swim
