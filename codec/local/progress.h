#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "codec/local/member.h"

namespace rollcall::local {

// Reports progress for a worker of this node that has a wrapper. Response: Done.
struct ReportProgress {
  std::uint64_t worker = 0;           // its instance
  std::optional<std::uint64_t> step;  // empty keeps the previous one
  bool is_waiting = false;

  bool operator==(const ReportProgress&) const = default;
};

// Response: Done, when this node's worker with the instance `worker` is hung.
struct AwaitHung {
  std::uint64_t worker = 0;

  bool operator==(const AwaitHung&) const = default;
};

// Queries the nodes of a group for its workers' steps. Response: GroupProgress, then Done.
struct ListStragglers {
  std::string group;        // empty selects every group that has a live worker
  std::uint32_t limit = 0;  // on the groups, largest first, and on the stragglers of each; or 0

  bool operator==(const ListStragglers&) const = default;
};

using ProgressRequest = std::variant<ReportProgress, AwaitHung, ListStragglers>;

struct Straggler {
  Member member;
  std::uint64_t step = 0;
  bool is_waiting = false;

  bool operator==(const Straggler&) const = default;
};

// A group's further responses follow its first directly, and only extend `stragglers`.
struct GroupProgress {
  std::string group;
  std::uint64_t leading_step = 0;
  std::uint32_t worker_count = 0;  // of those that were sampled
  std::uint32_t straggler_count = 0;
  std::uint32_t waiting_count = 0;
  bool is_complete = true;                   // false if a rank is missing, or was not sampled
  std::vector<Straggler> stragglers;         // the furthest behind first
  std::vector<std::uint32_t> waiting_ranks;  // ascending; only without a limit
  std::vector<std::string> silent_nodes;     // some of the nodes that did not respond

  bool operator==(const GroupProgress&) const = default;
};

}  // namespace rollcall::local
