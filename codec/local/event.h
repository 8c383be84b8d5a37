#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "codec/local/member.h"

namespace rollcall::local {

// The values are part of the wire format: append only.
enum class EventType : std::uint8_t {
  // These have a member.
  kJoined,
  kSuspect,
  kCleared,
  kFailed,
  kLeft,
  kRecovered,
  kUpdated,
  kRail,
  // These have none.
  kMessage,
  kIsolated,
  kConnected,
  kGap,  // a new view follows; `text` says what was lost
  // The agent never sends these two. A client generates them on receipt of Synced and when the
  // socket closes.
  kSynced,
  kAgentLost,
  // These keep a replica of the view exact. They have a member, and are not shown to users.
  kAmended,  // a detail changed, or a missing member was added
  kDropped,  // the member was removed from the view: expired, forgotten, or no longer missing
};

inline constexpr std::array<std::string_view, 16> kEventNames{
    "joined",  "suspect",  "cleared",   "failed", "left",   "recovered",  "updated", "rail",
    "message", "isolated", "connected", "gap",    "synced", "agent-lost", "amended", "dropped"};
constexpr std::string_view to_name(EventType value) { return kEventNames.at(std::size_t(value)); }
constexpr bool is_user_visible(EventType value) {
  return value != EventType::kAmended && value != EventType::kDropped;
}

// The event for a member's change of state; `before` is kMissing for a new member. A member that
// joins or recovers as a suspect needs a kSuspect after this event.
constexpr EventType get_transition_event(State before, State after) {
  if (after == before || after == State::kMissing) return EventType::kAmended;
  if (after == State::kFailed) return EventType::kFailed;
  if (after == State::kLeft) return EventType::kLeft;
  if (before == State::kMissing) return EventType::kJoined;
  if (!Status{before}.is_live()) return EventType::kRecovered;
  return after == State::kAlive ? EventType::kCleared : EventType::kSuspect;
}

struct Event {
  // The agent numbers its events from 1. A subscriber sees increasing values, with gaps only for
  // events that its view already included or that it did not subscribe to.
  std::uint64_t seq = 0;
  WallTime time;
  EventType type = EventType::kJoined;
  std::optional<Member> member;  // the state after the event
  Rail rail = Rail::kUdp;        // for kRail
  std::string network;  // for kRail: "udp/eth0", if one network changed and not all of `rail`

  // For kMessage.
  std::string from;
  std::string topic;
  std::string text;

  bool operator==(const Event&) const = default;
};

// Returns the rail of a kRail event, in its new state.
NamedRail get_changed_rail(const Event& event);

}  // namespace rollcall::local
