#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace rollcall {

// The values of these enumerations are part of the wire format: append only.

enum class State : std::uint8_t { kMissing, kAlive, kSuspect, kFailed, kLeft };

enum class Reason : std::uint8_t {
  kNone,
  // Nodes only.
  kCrashed,
  kUnreachable,
  kStalled,
  kRestarted,
  // Workers only.
  kExited,
  kLaunchFailed,
  kHung,
  kAgentLost,
  kNodeFailed,
  // An operator removed the member. Sent between agents and never shown to users.
  kForgotten,
};

enum class Rail : std::uint8_t { kUdp, kPsm2 };
enum class RailState : std::uint8_t { kOff, kUp, kDown };

// The state of the Omni-Path adapter's port, as reported by sysfs.
enum class PortState : std::uint8_t { kNoAdapter, kDown, kInit, kArmed, kActive };

inline constexpr std::array<std::string_view, 5> kStateNames{"missing", "alive", "suspect",
                                                             "failed", "left"};
inline constexpr std::array<std::string_view, 11> kReasonNames{
    "",     "crashed",    "unreachable", "stalled",  "restarted", "exited", "launch-failed",
    "hung", "agent-lost", "node-failed", "forgotten"};
inline constexpr std::array<std::string_view, 2> kRailNames{"udp", "psm2"};
inline constexpr std::array<std::string_view, 3> kRailStateNames{"off", "up", "down"};
inline constexpr std::array<std::string_view, 5> kPortStateNames{"none", "down", "init", "armed",
                                                                 "active"};

constexpr std::string_view to_name(State value) { return kStateNames.at(std::size_t(value)); }
constexpr std::string_view to_name(Reason value) { return kReasonNames.at(std::size_t(value)); }
constexpr std::string_view to_name(Rail value) { return kRailNames.at(std::size_t(value)); }
constexpr std::string_view to_name(RailState value) {
  return kRailStateNames.at(std::size_t(value));
}
constexpr std::string_view to_name(PortState value) {
  return kPortStateNames.at(std::size_t(value));
}

inline constexpr std::array kRails{Rail::kUdp, Rail::kPsm2};

// One value for each rail.
template <typename T>
struct PerRail {
  T udp{};
  T psm2{};

  T& operator[](Rail rail) { return rail == Rail::kUdp ? udp : psm2; }
  const T& operator[](Rail rail) const { return rail == Rail::kUdp ? udp : psm2; }
  bool operator==(const PerRail&) const = default;
};

struct Status {
  State state = State::kAlive;
  Reason reason = Reason::kNone;

  [[nodiscard]] constexpr bool is_live() const {
    return state == State::kAlive || state == State::kSuspect;
  }
  bool operator==(const Status&) const = default;
};

}  // namespace rollcall
