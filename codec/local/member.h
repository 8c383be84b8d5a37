#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codec/base/node_record.h"
#include "codec/base/state.h"

namespace rollcall::local {

using WallTime = std::chrono::sys_time<std::chrono::microseconds>;

enum class Kind : std::uint8_t { kNode, kWorker };
inline constexpr std::array<std::string_view, 2> kKindNames{"node", "worker"};
constexpr std::string_view to_name(Kind value) { return kKindNames.at(std::size_t(value)); }

struct NamedRail {
  std::string name;  // "udp", "udp/eth0" or "psm2"
  RailState state = RailState::kOff;

  bool operator==(const NamedRail&) const = default;
};

// A node ("n1") or a worker ("n1/reco"), as one agent sees it.
struct Member {
  std::string name;
  Kind kind = Kind::kNode;
  std::uint64_t instance = 0;  // differs at each start under one name; zero while missing
  Status status;
  WallTime since;  // when this agent learned of `status.state`
  Tags tags;
  bool on_roster = false;
  std::string detail;  // human-readable cause of a missing state or a launch failure, if known

  // Nodes only.
  std::string address;  // "192.0.2.1:7950"; empty while missing
  PerRail<RailState> rails;
  PortState port_state = PortState::kNoAdapter;
  std::vector<NamedRail> networks;  // those that are up or down

  // Workers only.
  std::string node;  // empty for a rank that never registered
  std::uint32_t pid = 0;
  std::string group;
  std::optional<Rank> rank;
  std::uint64_t epid = 0;  // the PSM2 endpoint id, or zero
  std::optional<std::int32_t> exit_code;
  std::optional<std::int32_t> signal;
  std::uint32_t group_size = 0;  // as this worker gave it
  bool oom = false;              // the kernel killed it for memory

  bool operator==(const Member&) const = default;
};

// Returns the rails of `node` that are up or down: UDP, each of its networks, and PSM2.
std::vector<NamedRail> list_rails(const Member& node);

}  // namespace rollcall::local
