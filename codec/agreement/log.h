#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "codec/base/bytes.h"

// The values in the replicated log. In codec/agreement, the order of fields and of variant
// alternatives is the format.
namespace rollcall::agreement {

// The ring position of a node's name. Zero is no node.
enum class NodeId : std::uint64_t {};

// Random for each checkpoint, so a node that lost its checkpoint is a different replica.
enum class ReplicaId : std::uint64_t {};

// Names one attempt to start a generation: a counter, above 16 random bits.
enum class Ballot : std::uint64_t {};

// Restarts at 1 in each generation.
enum class LogIndex : std::uint64_t {};
constexpr LogIndex operator+(LogIndex index, std::uint64_t count) {
  return LogIndex(std::uint64_t(index) + count);
}
constexpr LogIndex operator-(LogIndex index, std::uint64_t count) {
  return LogIndex(std::uint64_t(index) - count);
}
constexpr std::uint64_t operator-(LogIndex end, LogIndex begin) {
  return std::uint64_t(end) - std::uint64_t(begin);
}

// The index of a generation's initial snapshot, which has a configuration and an empty state.
inline constexpr LogIndex kInitialIndex{1};

// A Raft term. The ballot survives a reboot; the round does not.
struct Term {
  Ballot ballot{};
  std::uint32_t round = 0;

  auto operator<=>(const Term&) const = default;
};

// Ordered like Raft's "at least as up to date".
struct LogPosition {
  Term term;
  LogIndex index{};

  auto operator<=>(const LogPosition&) const = default;
};

struct Voter {
  NodeId node{};
  ReplicaId replica{};  // zero if the node was absent when the generation started
  std::string name;

  bool operator==(const Voter&) const = default;
};

struct Configuration {
  LogPosition position;          // of its entry
  std::uint64_t cluster_id = 0;  // random at bootstrap
  std::uint32_t generation = 0;
  std::uint32_t max_lease_ms = 0;  // of this generation and all earlier ones
  // Commits nothing. It is replaced once a majority of the expected hosts has stored it.
  bool is_bootstrap = false;
  std::vector<Voter> voters;      // sorted by node; empty if there is no configuration
  std::vector<Voter> old_voters;  // not empty during joint consensus

  bool operator==(const Configuration&) const = default;
};

struct Entry {
  Term term;
  std::variant<Bytes, Configuration> payload;  // empty bytes are a new leader's no-op

  bool operator==(const Entry&) const = default;
};

// Replaces the committed entries up to `position`.
struct Snapshot {
  LogPosition position;
  Configuration configuration;
  Bytes state;  // empty for the initial state

  bool operator==(const Snapshot&) const = default;
};

}  // namespace rollcall::agreement
