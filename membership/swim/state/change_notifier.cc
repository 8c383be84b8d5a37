#include "membership/swim/state/change_notifier.h"

namespace rollcall::swim {
namespace {

bool is_visible(const Member& member) {
  return member.interned && member.get_record().status.reason != Reason::kForgotten;
}

void emit_change(Listener& listener, Change change, const Member& member, Status status) {
  if (status == member.get_record().status)
    return listener.on_node_changed(change, member.get_record());
  NodeRecord visible_record = member.get_record();
  visible_record.status = status;
  listener.on_node_changed(change, visible_record);
}

void notify_state_change(State previous_state, const Member& after, Listener& listener) {
  const Status status = after.get_effective_status();
  const bool was_live = Status{previous_state}.is_live();
  if (!status.is_live()) {
    return emit_change(listener, status.state == State::kLeft ? Change::kLeft : Change::kFailed,
                       after, status);
  }
  if (!was_live) {
    emit_change(listener, previous_state == State::kMissing ? Change::kJoined : Change::kRecovered,
                after, {});
  }
  if (status.state == State::kSuspect) {
    emit_change(listener, Change::kSuspect, after, status);
  } else if (was_live) {
    emit_change(listener, Change::kCleared, after, status);
  }
}

void notify_same_instance_change(const Member& before, const Member& after, Listener& listener) {
  const NodeRecord& old_record = before.get_record();
  const NodeRecord& new_record = after.get_record();
  const Status status = after.get_effective_status();
  const State old_state = before.get_effective_status().state;
  bool emitted = old_state != status.state && (before.is_live() || status.is_live());
  if (emitted) notify_state_change(old_state, after, listener);
  const auto emit_if = [&](bool changed, Change change) {
    if (changed) emit_change(listener, change, after, status);
    emitted = emitted || changed;
  };
  if (status.is_live()) {
    const auto has_rail_changed = [&](Rail rail) {
      return (old_record.rails[rail] == RailState::kDown) !=
             (new_record.rails[rail] == RailState::kDown);
    };
    emit_if(old_record.tags != new_record.tags || old_record.address != new_record.address,
            Change::kUpdated);
    emit_if(has_rail_changed(Rail::kUdp), Change::kUdpRail);
    emit_if(has_rail_changed(Rail::kPsm2), Change::kPsm2Rail);
  }
  emit_if(!emitted && (before.get_effective_status() != status ||
                       old_record.rails != new_record.rails || old_record.psm2 != new_record.psm2 ||
                       old_record.port_state != new_record.port_state ||
                       old_record.other_addresses != new_record.other_addresses ||
                       old_record.networks != new_record.networks ||
                       old_record.off_fabric != new_record.off_fabric ||
                       old_record.generation != new_record.generation),
          Change::kAmended);
}

}  // namespace

void notify_change(const Member& before, const Member& after, bool is_self, Listener& listener) {
  if (!is_visible(before)) {
    if (is_visible(after)) notify_state_change(State::kMissing, after, listener);
    return;
  }
  const bool same_instance = is_self || (after.interned && before.get_record().generation ==
                                                               after.get_record().generation);
  if (is_visible(after) && same_instance)
    return notify_same_instance_change(before, after, listener);

  if (before.is_live()) {
    const Reason reason = same_instance ? Reason::kUnreachable : Reason::kRestarted;
    emit_change(listener, Change::kFailed, before, {State::kFailed, reason});
  }
  if (is_visible(after)) return notify_state_change(State::kMissing, after, listener);
  emit_change(listener, Change::kDropped, before, before.get_effective_status());
}

}  // namespace rollcall::swim
