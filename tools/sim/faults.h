#pragma once

#include <array>
#include <chrono>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/sim/cluster.h"

namespace rollcall::sim {

// A temporary fault, or a concurrent operator action.
struct Fault {
  enum class Kind : std::uint8_t {
    kCrash,
    kPowerLoss,
    kLeave,
    kPause,
    kUnplug,
    kSilentUnplug,  // like kUnplug, but the host detects no carrier loss
    kPartition,
    kOneWay,
    kLoss,
    kDelay,
    kDuplication,
    kTcpDropped,
    kTcpReset,
    kTag,
    kOperation,  // of a ServiceChecker
  };
  static constexpr std::array<std::string_view, 15> kNames{
      "crash",       "power-loss",  "leave",     "pause", "unplug",
      "cut",         "partition",   "one-way",   "loss",  "delay",
      "duplication", "tcp-dropped", "tcp-reset", "tag",   "operation"};

  Kind kind{};
  std::chrono::milliseconds start_offset{};
  std::chrono::milliseconds duration{};  // a terminated agent restarts after this
  HostId host = 0;
  // The peer host, partition size or intensity. If odd, a terminated agent is not restarted.
  std::uint32_t parameter = 0;

  [[nodiscard]] std::string to_string() const;
};

// Schedules `faults` relative to the current time, and runs until the last one ends. With several
// networks, random hosts meanwhile lose one at a time.
void inject_faults(Cluster& cluster, std::span<const Fault> faults);

// Returns faults that start within `period`, both shorter and longer than the cluster's timeouts,
// and ten operations for each.
std::vector<Fault> generate_faults(Cluster& cluster, std::size_t fault_count, Duration period);

}  // namespace rollcall::sim
