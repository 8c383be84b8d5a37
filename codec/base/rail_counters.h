#pragma once

#include <cstdint>

#include "codec/base/time.h"

namespace rollcall {

struct RailCounters {
  std::uint64_t packets_sent = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t packets_received = 0;
  std::uint64_t send_failures = 0;
  // pings_sent - acks_received is the loss.
  std::uint64_t pings_sent = 0;
  std::uint64_t acks_received = 0;
  Duration round_trip{};  // smoothed; zero until measured

  bool operator==(const RailCounters&) const = default;
};

}  // namespace rollcall
