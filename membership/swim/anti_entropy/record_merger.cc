#include "membership/swim/anti_entropy/record_merger.h"

#include "membership/swim/state/precedence.h"

namespace rollcall::swim {
namespace {

// The minimum age of a suspicion for its verdict to be accepted. The verdict's originator waited
// about twice as long.
Duration get_refutation_window(const Timers& timers) {
  return std::min<Duration>(Duration(timers.fail_after) / 4, std::chrono::milliseconds(250));
}

}  // namespace

int RecordMerger::merge_message(const peer::Message& message, RecordSource source) {
  int update_count = 0;
  for (const peer::GossipEntry& entry : message.records) {
    const bool is_direct = entry.position == message.header.sender.position;
    // A refutation received directly may not have reached any other node.
    const Member* sender = is_direct ? view_.find(message.header.sender) : nullptr;
    peer::Relay relay = entry.relay;
    relay.retransmit =
        relay.retransmit || (sender && sender->get_record().status.state != State::kAlive);
    if (sender && is_lost(sender->get_reported_status()) &&
        has_precedence_over(*entry.record, sender->get_record())) {
      // The sender may have refuted only the suspicion, and its workers must learn that it was
      // declared failed.
      channel_.send_message(sender->get_contact(), {}, Route::kUrgent);
    }
    const bool is_new = merge_entry(entry, is_direct ? RecordSource::kDirect : source);
    disseminator_.relay_topic({.member = entry.position}, relay, is_new);
    update_count += is_new ? 1 : 0;
  }
  for (const peer::SlotUpdate& slot_update : message.slot_updates) {
    const bool is_new =
        slot_update.owner != view_.get_self().get_position() && view_.store_slot(slot_update);
    disseminator_.relay_topic({slot_update.slot, slot_update.owner}, slot_update.relay, is_new);
    update_count += is_new ? 1 : 0;
  }
  return update_count;
}

void RecordMerger::merge_stale(peer::Message message) {
  std::erase_if(message.records, [this](const peer::GossipEntry& entry) {
    return !is_final(entry.record->status) && view_.find(entry.position);
  });
  merge_message(message, RecordSource::kGossip);
}

bool RecordMerger::merge_entry(const peer::GossipEntry& entry, RecordSource source) {
  const NodeRecord& record = *entry.record;
  const Member* existing = view_.find(entry.position);
  if (existing == &view_.get_self()) {
    identity_.handle_reported_status({entry.position, record.generation, record.address},
                                     {record.incarnation, record.status});
    return false;
  }
  if (!existing) return merge_unknown(entry, source);
  const NodeRecord& old_record = existing->get_record();
  if (!has_precedence_over(record, old_record)) {
    const bool confirms = !existing->confirmed && !isolation_.is_isolated() &&
                          source != RecordSource::kGossip && record.status.state == State::kAlive &&
                          !has_precedence_over(old_record, record);
    // The peer may not have detected the failure yet, so probe before reverting the verdict.
    if (confirms && !existing->is_live() && source != RecordSource::kDirect)
      return prober_.verify_status(existing->get_contact(), {});
    return confirms && view_.confirm_member(entry.position);
  }
  if (record.generation == old_record.generation) {
    if (is_lost(record.status) && existing->is_live())
      return merge_verdict(entry, *existing, source);
    // Only the member's own refutation revives it.
    if (record.status.state == State::kSuspect && !old_record.status.is_live()) return false;
  }
  return view_.put_record(record, entry.position);
}

bool RecordMerger::merge_unknown(const peer::GossipEntry& entry, RecordSource source) {
  const NodeRecord& record = *entry.record;
  const std::optional<Generation> expired = tombstones_.find_expired(entry.position);
  const bool has_expired = expired && *expired >= record.generation;
  if (!record.status.is_live()) {
    // Otherwise two nodes would exchange an expired tombstone indefinitely.
    if (source == RecordSource::kAntiEntropy || has_expired) return false;
    return view_.put_record(record, entry.position, entry.age);
  }
  // A lower generation that speaks for itself is a restart with the wall clock behind.
  if (!has_expired || (source == RecordSource::kDirect && record.generation != *expired))
    return view_.put_record(record, entry.position);
  // The sender missed the verdict, as after a suspend. If the member is running after all, it must
  // learn of the verdict, and then returns under a new generation.
  peer::ReportedStatus verdict;
  if (record.generation == *expired) verdict.status = {State::kFailed, Reason::kForgotten};
  channel_.send_ping({entry.position, record.generation, record.address}, Route::kUdp,
                     peer::PingPurpose::kProbe, verdict);
  return false;
}

bool RecordMerger::merge_verdict(const peer::GossipEntry& entry, const Member& existing,
                                 RecordSource source) {
  const NodeRecord& verdict = *entry.record;
  const Duration refutation_window = get_refutation_window(verdict.timers);
  const bool was_suspect = existing.get_record().status.state == State::kSuspect &&
                           existing.get_record().incarnation == verdict.incarnation;
  // A member last known as stalled cannot refute, but its kernel can disprove kUnreachable.
  if (was_suspect && existing.get_record().status.reason <= verdict.status.reason &&
      view_.get_age(existing) - entry.age >=
          std::chrono::floor<std::chrono::milliseconds>(refutation_window)) {
    return view_.put_record(verdict, entry.position);
  }
  if (source != RecordSource::kGossip) {
    prober_.verify_status(existing.get_contact(), {verdict.incarnation, verdict.status});
    return false;
  }
  const Duration interval =
      health_.get_timeout(2 * refutation_window / kProtocol.verification_ping_count);
  DeferredVerdict& deferred = deferred_[entry.position];
  if (deferred.verdict.name.empty() || has_precedence_over(verdict, deferred.verdict))
    deferred = {verdict, {.retransmit = true}, now_, interval, kProtocol.verification_ping_count};
  deferred.relay.span = std::max(deferred.relay.span, entry.relay.span);
  next_deadline_ = std::min(next_deadline_, deferred.next_ping_at);
  if (was_suspect) return false;
  NodeRecord suspicion = verdict;
  suspicion.status.state = State::kSuspect;
  return view_.put_record(suspicion, entry.position);
}

void RecordMerger::on_peer_heard(const Contact& sender) {
  const auto found = deferred_.find(sender.position);
  if (found != deferred_.end() && found->second.verdict.generation <= sender.generation)
    deferred_.erase(found);
}

void RecordMerger::on_host_accepted(const Address& checked_address) {
  std::erase_if(deferred_, [&](const auto& entry) {
    const Member* member = view_.find(entry.first);
    return member && paths_.get_address(*member) == checked_address &&
           entry.second.verdict.status.reason == Reason::kUnreachable;
  });
}

void RecordMerger::restart_verification() {
  for (auto&& [position, deferred] : deferred_)
    deferred.remaining_ping_count = kProtocol.verification_ping_count;
}

void RecordMerger::run_timers() {
  if (now_ < next_deadline_) return;
  next_deadline_ = kNever;
  std::erase_if(deferred_,
                [this](auto& entry) { return advance_verdict(entry.first, entry.second); });
}

bool RecordMerger::advance_verdict(Position position, DeferredVerdict& deferred) {
  const Member* existing = view_.find(position);
  if (!existing || !has_precedence_over(deferred.verdict, existing->get_record())) return true;
  if (deferred.next_ping_at <= now_) {
    if (deferred.remaining_ping_count-- == 0) {
      view_.put_record(deferred.verdict, position);
      disseminator_.relay_topic({.member = position}, deferred.relay, true);
      return true;
    }
    deferred.next_ping_at = now_ + deferred.ping_interval;
    channel_.send_ping(existing->get_contact(), Route::kUrgent);
    if (deferred.verdict.status.reason == Reason::kUnreachable)
      channel_.check_host(paths_.get_address(*existing));
  }
  next_deadline_ = std::min(next_deadline_, deferred.next_ping_at);
  return false;
}

}  // namespace rollcall::swim
