#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "codec/base/node_record.h"
#include "codec/base/rail_counters.h"
#include "codec/base/time.h"
#include "codec/local/agreement.h"
#include "codec/local/member.h"

namespace rollcall::local {

// Members in each state, indexed by State.
using StateCounts = std::array<std::uint32_t, kStateNames.size()>;

struct RailReport {
  RailState state = RailState::kOff;
  std::string detail;  // human-readable reason for kOff or kDown
  RailCounters counters;

  bool operator==(const RailReport&) const = default;
};

struct NetworkReport {
  std::string name;  // "udp/eth0"
  RailReport rail;

  bool operator==(const NetworkReport&) const = default;
};

struct Counter {
  std::string name;  // such as "refused_key"
  std::uint64_t value = 0;

  bool operator==(const Counter&) const = default;
};

// An active diagnostic.
struct Problem {
  std::string kind;     // machine-readable, such as "other-key"
  std::string subject;  // the member or address, if it has one
  std::string text;     // human-readable: one line with the cause and the fix

  bool operator==(const Problem&) const = default;
};

struct StatusReport {
  Member self;
  std::string cluster;
  std::string version;
  std::uint32_t pid = 0;
  WallTime started;
  std::string socket;
  std::string key_file;
  std::vector<std::uint32_t> keys;  // fingerprints; the first is the primary key
  Timers timers;
  bool isolated = false;
  StateCounts nodes{};
  StateCounts workers{};
  std::vector<std::string> observers;  // nodes that monitor this node
  std::vector<std::string> observed;   // nodes that this node monitors
  PerRail<RailReport> rails;
  std::vector<Counter> counters;
  std::vector<Problem> problems;
  AgreementStatus agreement;
  std::vector<NetworkReport> networks;  // those that are up or down; `rails.udp` includes them

  bool operator==(const StatusReport&) const = default;
};

}  // namespace rollcall::local
