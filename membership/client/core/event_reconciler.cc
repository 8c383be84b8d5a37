#include "membership/client/core/event_reconciler.h"

#include <algorithm>
#include <utility>

#include "codec/table/keys.h"
#include "transport/os/clock.h"

namespace rollcall::client {
namespace {

using local::Event;
using local::EventType;
using local::Member;

std::uint32_t hash_attributes(const Member& member) {
  std::uint64_t hash = table::hash_text(member.address, table::make_key(member.epid));
  for (const auto& [key, value] : member.tags) {
    hash = table::make_key(table::hash_text(value, table::make_key(table::hash_text(key, hash))));
  }
  return std::uint32_t(hash);
}

bool has_exited(const Member& member) {
  return !member.status.is_live() && member.status.reason == Reason::kExited;
}

// Whether `event` moves a known instance out of the state `delivered`. A view repeats a suspect as
// kJoined and kSuspect, and an instance that has left cannot fail.
bool is_transition(const Event& event, State delivered) {
  if (event.member->status.state != State::kSuspect) {
    return event.member->status.state != State::kFailed || delivered != State::kLeft;
  }
  return event.type == (delivered == State::kAlive ? EventType::kSuspect : EventType::kRecovered);
}

State get_state_after(const Event& event) {
  const bool becomes_alive =
      event.type == EventType::kJoined || event.type == EventType::kRecovered;
  return becomes_alive ? State::kAlive : event.member->status.state;
}

}  // namespace

void EventReconciler::handle_event(Event event, Instant now) {
  if (event.member && is_user_visible(event.type))
    return handle_member_event(std::move(event), now);
  switch (event.type) {
    case EventType::kIsolated:
    case EventType::kConnected: return handle_isolation(std::move(event));
    case EventType::kGap:
    case EventType::kAgentLost: begin_view(event.type == EventType::kAgentLost); break;
    case EventType::kSynced: end_view(event.time, now); break;
    case EventType::kDropped:
      if (event.member) handle_drop(*event.member, event.time);
      break;
    case EventType::kAmended:
      if (event.member) handle_amendment(*event.member);
      break;
    default: break;
  }
  ready_.push_back(std::move(event));
}

void EventReconciler::begin_view(bool is_new_agent) {
  view_is_isolated_ = false;
  deadline_ = kNever;
  for (auto& [name, delivered] : delivered_) {
    delivered.last_seen = std::min(
        delivered.last_seen, is_new_agent ? LastSeen::kByPreviousAgent : LastSeen::kBeforeGap);
  }
}

void EventReconciler::end_view(local::WallTime time, Instant now) {
  erase_if(delivered_, [&](const auto& entry) {
    const auto& [name, delivered] = entry;
    if (delivered.last_seen == LastSeen::kByPreviousAgent) restart_timeout(now);
    if (delivered.last_seen != LastSeen::kBeforeGap) return false;
    emit_missed_failure(name, delivered, Reason::kNone, Reason::kExited, time);
    return true;
  });
  if (!view_is_isolated_) handle_isolation({.time = time, .type = EventType::kConnected});
}

void EventReconciler::fail_unconfirmed_members() {
  deadline_ = kNever;
  // Timed-out members are kept until the next timeout, in case the agent still reports them.
  erase_if(delivered_,
           [](const auto& entry) { return entry.second.last_seen == LastSeen::kBeforeTimeout; });
  const local::WallTime time = get_wall_time();
  for (auto& [name, delivered] : delivered_) {
    if (delivered.last_seen != LastSeen::kByPreviousAgent) continue;
    emit_missed_failure(name, delivered, Reason::kUnreachable, Reason::kAgentLost, time);
    if (Status{delivered.state}.is_live()) delivered.state = State::kFailed;
    delivered.last_seen = LastSeen::kBeforeTimeout;
  }
}

// The actual exit status is no longer available.
void EventReconciler::emit_missed_failure(const std::string& name, const DeliveredState& delivered,
                                          Reason node_reason, Reason worker_reason,
                                          local::WallTime time) {
  if (!Status{delivered.state}.is_live()) return;
  Member member{.name = name,
                .instance = delivered.instance,
                .status = {State::kFailed, node_reason},
                .since = time,
                .rank = delivered.rank};
  if (delivered.group) {
    member.kind = local::Kind::kWorker;
    member.status.reason = worker_reason;
    member.node = name.substr(0, name.rfind('/'));
    member.group = *delivered.group;
  }
  ready_.push_back({.time = time, .type = EventType::kFailed, .member = std::move(member)});
}

void EventReconciler::record_placement(DeliveredState& delivered, const Member& member) {
  if (member.kind != local::Kind::kWorker) return;
  if (!last_group_ || *last_group_ != member.group) {
    last_group_ = std::make_shared<const std::string>(member.group);
  }
  delivered.group = last_group_;
  delivered.rank = member.rank;
}

void EventReconciler::handle_isolation(Event event) {
  view_is_isolated_ = event.type == EventType::kIsolated;
  if (std::exchange(isolated_, view_is_isolated_) != view_is_isolated_) {
    ready_.push_back(std::move(event));
  }
}

void EventReconciler::handle_drop(const Member& member, local::WallTime time) {
  // A new agent's roster may list a host with this name, which implies nothing about the node.
  if (member.status.state == State::kMissing) return;
  const auto found = delivered_.find(member.name);
  if (found == delivered_.end()) return;
  emit_missed_failure(member.name, found->second, Reason::kNone, Reason::kExited, time);
  delivered_.erase(found);
}

void EventReconciler::handle_amendment(const Member& member) {
  const auto found = delivered_.find(member.name);
  if (found == delivered_.end()) return;
  // An agent may increase its generation without restarting.
  if (member.status.is_live()) found->second.instance = member.instance;
  // A rank that failed to launch is missing again for a new agent, which will repeat the failure.
  if (found->second.instance == 0) found->second.last_seen = LastSeen::kInView;
}

void EventReconciler::handle_member_event(Event event, Instant now) {
  const Member& member = *event.member;
  const std::string& name = member.name;
  DeliveredState& delivered = delivered_[name];
  const bool was_unconfirmed =
      std::exchange(delivered.last_seen, LastSeen::kInView) == LastSeen::kByPreviousAgent;
  if (was_unconfirmed && deadline_ != kNever) restart_timeout(now);
  // A new agent may replay all of the instance's events, starting with kJoined.
  if (delivered.is_final && delivered.instance == member.instance) return;
  if (delivered.instance != member.instance) {
    // kAgentLost has already reported the end of the local agent.
    if (name != agent_.node) {
      emit_missed_failure(name, delivered, Reason::kRestarted, Reason::kExited, event.time);
    }
    delivered = {.instance = member.instance};
  }
  delivered.is_final = has_exited(member);
  record_placement(delivered, member);
  const std::uint32_t attributes = hash_attributes(member);
  const bool changed = std::exchange(delivered.attribute_hash, attributes) != attributes;
  if (delivered.state != State::kMissing) {
    // The local node recovers with no failure before, on learning that peers declared it failed.
    const bool is_own_recovery = event.type == EventType::kRecovered && name == agent_.node;
    if (event.type == EventType::kRail || event.type == EventType::kUpdated || is_own_recovery) {
      return ready_.push_back(std::move(event));
    }
    if (member.status.state == delivered.state) {
      event.type = EventType::kUpdated;
      if (changed && member.status.is_live()) ready_.push_back(std::move(event));
      return;
    }
    if (!is_transition(event, delivered.state)) return;
    event.type = local::get_transition_event(delivered.state, member.status.state);
  }
  delivered.state = get_state_after(event);
  ready_.push_back(std::move(event));
}

}  // namespace rollcall::client
