#include "membership/swim/dissemination/disseminator.h"

#include <algorithm>
#include <ranges>

namespace rollcall::swim {
namespace {

// Long enough for the tree to complete, so that retransmissions do not compete with it for CPU.
Duration get_retransmit_delay(std::size_t member_count) {
  return std::clamp<Duration>(std::int64_t(member_count) * 200us, 15ms, 50ms);
}

std::size_t count_records(const auto& queue) {
  return queue.lower_bound(Topic{.slot = 0}) - queue.begin();
}

}  // namespace

bool Disseminator::is_verdict(Topic topic) const {
  const Member* member = topic.slot ? nullptr : view_.find(topic.member);
  return member && member->get_record().status.state != State::kAlive;
}

void Disseminator::publish_record(const NodeRecord& record) {
  const Position position = peer::hash_to_position(record.name);
  view_.put_record(record, position);
  disseminate_urgent({.member = position});
}

void Disseminator::publish_status(const Member& member, Status status) {
  NodeRecord record = member.get_record();
  record.status = status;
  publish_record(record);
}

void Disseminator::disseminate_bulk(Topic topic) {
  if (topic.slot || count_records(bulk_queue_) < kProtocol.max_bulk_joins)
    bulk_queue_[topic].span = peer::kFullRingSpan;
}

void Disseminator::promote_bulk_slots() {
  const auto first_slot = bulk_queue_.begin() + count_records(bulk_queue_);
  for (auto item = first_slot; item != bulk_queue_.end(); ++item) disseminate_urgent(item->first);
  bulk_queue_.erase(first_slot, bulk_queue_.end());
}

void Disseminator::relay_topic(Topic topic, peer::Relay requested, bool is_new) {
  if (requested.span > 1 &&
      (immediate_queue_.size() < kProtocol.max_immediate_topics || is_verdict(topic))) {
    peer::Relay& queued = immediate_queue_[topic];
    queued = {std::max(queued.span, requested.span), queued.retransmit || requested.retransmit};
  }
  if (is_new && requested.retransmit &&
      (retransmit_queue_.size() < kProtocol.max_retransmit_topics || is_verdict(topic))) {
    retransmit_queue_[topic].retransmit = true;
    retransmit_at_ =
        std::min(retransmit_at_, now_ + get_retransmit_delay(view_.get_counts().live_count));
  }
}

void Disseminator::add_retransmit_target(const Contact& extra_target) {
  extra_target_ = extra_target;
  extra_target_until_ = now_ + kProtocol.extra_target_lifetime;
}

Instant Disseminator::get_next_deadline() const {
  return std::min({immediate_queue_.empty() ? kNever : immediate_limiter_.get_available_at(),
                   bulk_queue_.empty() ? kNever : bulk_limiter_.get_available_at(),
                   retransmit_at_});
}

void Disseminator::flush_immediate() {
  const bool urgent = std::ranges::any_of(immediate_queue_.values(), &peer::Relay::retransmit);
  send_down_tree(std::exchange(immediate_queue_, {}), urgent ? Route::kUrgent : Route::kBulk);
}

void Disseminator::run_timers() {
  if (!immediate_queue_.empty() && immediate_limiter_.try_acquire(now_)) flush_immediate();
  if (!bulk_queue_.empty() && bulk_limiter_.try_acquire(now_))
    send_down_tree(std::exchange(bulk_queue_, {}), Route::kBulk);
  if (retransmit_at_ <= now_) send_retransmits();
}

void Disseminator::send_down_tree(const Queue& queue, Route route) {
  const Position self = view_.get_self().get_position();
  const auto& fingers = ring_.get_fingers();
  // The farthest finger covers the largest arc, so send to it first.
  std::uint64_t arc_end = peer::kFullRingSpan;
  std::uint64_t next_arc_end = peer::kFullRingSpan;
  for (const Contact& finger : fingers | std::views::reverse) {
    const std::uint64_t distance = finger.position - self;
    MessageBatcher batcher(channel_, finger, {}, route);
    for (const auto& [topic, relay] : queue) {
      if (distance >= relay.span || topic.member == finger.position) continue;
      // A joining node has no view to relay its own join, so the preceding finger covers its arc.
      const std::uint64_t end = topic.member - self == arc_end ? next_arc_end : arc_end;
      add_topic(batcher, topic, {std::min(end, relay.span) - distance, relay.retransmit});
    }
    batcher.flush_batch();
    next_arc_end = std::exchange(arc_end, distance);
  }
}

void Disseminator::send_retransmits() {
  retransmit_at_ = kNever;
  const Queue queue = std::exchange(retransmit_queue_, {});
  std::vector<Contact> targets = ring_.get_fingers();
  if (now_ < extra_target_until_ && !std::ranges::contains(targets, extra_target_))
    targets.push_back(extra_target_);
  for (const Contact& target : targets) {
    MessageBatcher batcher(channel_, target, {}, Route::kUrgent);
    for (const auto& [topic, relay] : queue) add_topic(batcher, topic, relay);
    batcher.flush_batch();
  }
}

void Disseminator::add_topic(MessageBatcher& batcher, Topic topic, peer::Relay relay) const {
  const Member* member = view_.find(topic.member);
  if (!member) return;
  if (!topic.slot) {
    if (member->confirmed) batcher.add_entry(view_.to_gossip_entry(*member, relay));
  } else if (const auto* entry = view_.get_slot_table(*member).find(*topic.slot)) {
    batcher.add_entry(to_slot_update(*member, *entry, relay));
  }
}

void Disseminator::fill_report(Report& report) const {
  for (const Queue* queue : {&immediate_queue_, &bulk_queue_, &retransmit_queue_}) {
    report.queued_record_count += count_records(*queue);
    report.queued_slot_count += queue->size() - count_records(*queue);
  }
}

}  // namespace rollcall::swim
