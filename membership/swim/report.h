#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "codec/base/rail_counters.h"
#include "codec/base/state.h"
#include "codec/crypto/packet_cipher.h"
#include "membership/swim/listener.h"

namespace rollcall::swim {

struct Counters {
  PerRail<RailCounters> rails;
  // By interface, for this node's networks. Their pings are the network checks.
  std::map<std::string, RailCounters> networks;
  std::array<std::uint64_t, kRejectReasonNames.size()> rejected_counts{};  // by RejectReason
  std::uint64_t probe_count = 0;
  std::uint64_t host_check_count = 0;
  std::uint64_t refutation_count = 0;
  std::uint64_t pull_count = 0;
};

// A snapshot of the engine's state, for `status` and metrics.
struct Report {
  Counters counters;
  std::vector<Diagnostic> diagnostics;
  std::vector<std::string> observers;  // nodes that monitor this node
  std::vector<std::string> observed;   // nodes that this node monitors
  int local_health = 0;                // Lifeguard's score: 0 is healthy
  std::size_t open_probe_count = 0;
  std::size_t queued_record_count = 0;
  std::size_t queued_slot_count = 0;
};

}  // namespace rollcall::swim
