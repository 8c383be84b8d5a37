#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "codec/base/bytes.h"

// The messages with which agents collect the steps of a group. Times are on the cluster clock.
namespace rollcall::progress {

// A worker is behind another if its position is lower.
struct WorkPosition {
  std::uint64_t step = 0;
  bool is_waiting = false;

  auto operator<=>(const WorkPosition&) const = default;
};

inline constexpr std::uint32_t kNoRank = std::numeric_limits<std::uint32_t>::max();

struct WorkerProgress {
  std::string member;  // "n1/reco"
  std::uint32_t rank = kNoRank;
  WorkPosition position;
  std::int64_t since_ms = 0;  // when it reached `position`; for a hung worker, when it became hung

  bool operator==(const WorkerProgress&) const = default;
};

// The workers of one group on a set of nodes.
struct Summary {
  std::int64_t sampled_at_ms = 0;    // the earliest of any node
  std::int64_t last_exit_at_ms = 0;  // the latest end of a worker that any node knows
  std::uint64_t node_checksum = 0;   // the sum of the nodes' ring positions
  std::uint32_t worker_count = 0;
  std::uint32_t waiting_count = 0;
  WorkPosition leading_position;
  std::uint32_t leading_count = 0;  // workers at `leading_position`
  // Each has at most Query::limit elements.
  std::vector<WorkerProgress> live_workers;  // the furthest behind, then the latest to arrive
  std::vector<WorkerProgress> hung_workers;  // the latest to hang
  std::vector<std::string> silent_nodes;

  bool operator==(const Summary&) const = default;
};

struct Query {
  std::string group;
  std::uint32_t limit = 0;  // zero is none
  bool is_subtree = false;  // covers the receiver and its descendants, instead of the whole group

  auto operator<=>(const Query&) const = default;
};

struct SummaryRequest {
  Query query;
  std::uint32_t max_age_ms = 0;  // of a cached summary

  bool operator==(const SummaryRequest&) const = default;
};

struct SummaryResponse {
  Query query;
  Summary summary;

  bool operator==(const SummaryResponse&) const = default;
};

using Message = std::variant<SummaryRequest, SummaryResponse>;

Bytes encode_message(const Message& message);
std::optional<Message> decode_message(ByteView bytes);

}  // namespace rollcall::progress
