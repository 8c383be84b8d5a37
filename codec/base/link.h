#pragma once

#include <cstdint>

namespace rollcall {

// Types shared by the TCP transport and the engine.

// Identifies an outbound or inbound connection between two agents. Never reused, never kNoLink.
using LinkId = std::uint64_t;
inline constexpr LinkId kNoLink = 0;

enum class LinkCloseReason : std::uint8_t {
  kClosed,  // the other end released its socket: a FIN, or a reset that no segment of ours caused
  kBroken,  // a reset in response to data, an error, a failed connect or an invalid frame
};

// A kernel's response to a new connection. A timeout or ICMP "host unreachable" is no response.
enum class HostCheckResult : std::uint8_t { kAccepted, kRefused };

}  // namespace rollcall
