#pragma once

#include <map>
#include <memory>
#include <optional>

#include "codec/agreement/commands.h"

// The replicated state of all groups and locks. A snapshot is its serialization.
namespace rollcall::agreement {

// A worker's instance or a claim's id, with its node. Ordered by node first.
struct NodeScopedId {
  NodeId node{};
  std::uint64_t id = 0;

  auto operator<=>(const NodeScopedId&) const = default;
};

struct Member {
  NodeScopedId worker;
  std::string name;  // without the node's
  std::string node_name;
  std::string address;
  std::uint32_t rank = kNoRank;
  std::uint64_t since_epoch = 0;
  std::uint64_t first_round = 0;
};

// Immutable. Successive epochs share their members.
struct Epoch {
  std::uint64_t number = 0;
  bool is_undersized = false;
  std::vector<std::shared_ptr<const Member>> members;  // in rank order
};

// A worker that waits for the first epoch, or for a vacant rank.
struct Applicant {
  Member member;
  std::uint32_t group_size = 0;
  bool is_spare = false;
};

struct Outcome {
  std::uint64_t round = 0;
  std::int64_t value = 0;
  std::uint8_t operation_mask = 0;
  std::shared_ptr<const Epoch> epoch;  // null while it is the group's current one
};

struct Group {
  std::uint32_t size = 0;
  std::uint32_t conflicting_size = 0;  // given before the first epoch; lasts while applicants do
  std::uint32_t min_size = 0;
  std::uint32_t rank_limit = 0;  // spares take vacant ranks below it
  bool is_formed = false;
  std::uint64_t last_use = 0;                     // a State::sequence, for eviction
  std::shared_ptr<const Epoch> epoch;             // null before the first
  std::map<std::uint64_t, Applicant> applicants;  // by State::sequence
  std::uint64_t round = 0;                        // the next one to decide
  bool is_round_open = false;
  // One suffices: each member calls the next round only after it has this outcome.
  Outcome outcome;
};

enum class Role : std::uint8_t { kApplicant, kMember, kExcluded };
constexpr Role get_max_value(Role /*tag*/) { return Role::kExcluded; }

struct Participant {
  std::string group;
  Role role{};
  std::uint32_t rejoin_count = 0;
  std::uint32_t rank = kNoRank;
  std::uint64_t sequence = 0;  // its key in Group::applicants
};

struct Claim {
  std::string lock;
  std::string owner;
  std::uint64_t sequence = 0;  // its key in Lock::queue
};

struct Lock {
  std::uint64_t token = 0;  // of the first claim in the queue; zero while locks are disabled
  bool is_revoked = false;
  std::map<std::uint64_t, NodeScopedId> queue;  // by State::sequence; never empty
};

struct State {
  std::uint64_t sequence = 0;
  std::uint64_t epoch_floor = 0;  // the generation's base, or the last epoch of an evicted group
  std::uint64_t last_token = 0;
  bool are_locks_enabled = false;
  std::map<std::string, Group, std::less<>> groups;
  std::map<NodeScopedId, Participant> participants;
  std::map<std::string, Lock, std::less<>> locks;
  std::map<NodeScopedId, Claim> claims;
};

Bytes encode_state(const State& state);
// Returns nothing if the bytes are malformed, or the maps do not refer to each other correctly.
std::optional<State> decode_state(ByteView bytes);

}  // namespace rollcall::agreement
