#pragma once

#include <optional>

#include "codec/agreement/log.h"

// The changes that one log entry makes to the groups and locks.
namespace rollcall::agreement {

inline constexpr std::uint32_t kNoRank = ~std::uint32_t{0};

enum class JoinKind : std::uint8_t {
  kWorker,
  kSpare,
  kExcluded,  // a worker of an earlier generation, which must rejoin
};
constexpr JoinKind get_max_value(JoinKind /*tag*/) { return JoinKind::kExcluded; }

// Commands that a node proposes for itself. Each is idempotent.

struct CreateGroup {
  std::string group;

  auto operator<=>(const CreateGroup&) const = default;
};

struct JoinGroup {
  std::uint64_t instance = 0;
  std::uint32_t rejoin_count = 0;  // readmits a worker that was excluded at a lower count
  JoinKind kind{};
  std::string group;
  std::string name;  // without the node's
  std::uint32_t rank = kNoRank;
  std::uint32_t group_size = 0;
  std::uint32_t min_size = 0;

  auto operator<=>(const JoinGroup&) const = default;
};

// The worker has failed, and its process still runs.
struct ExcludeWorker {
  std::uint64_t instance = 0;

  auto operator<=>(const ExcludeWorker&) const = default;
};

// The worker has ended.
struct RemoveWorker {
  std::uint64_t instance = 0;

  auto operator<=>(const RemoveWorker&) const = default;
};

struct AddClaim {
  std::uint64_t claim_id = 0;
  std::string lock;
  std::string owner;

  auto operator<=>(const AddClaim&) const = default;
};

struct RemoveClaim {
  std::uint64_t claim_id = 0;
  bool is_confirmed = false;  // nothing acts under its lease; otherwise the lease must expire

  auto operator<=>(const RemoveClaim&) const = default;
};

using NodeCommand =
    std::variant<CreateGroup, JoinGroup, ExcludeWorker, RemoveWorker, AddClaim, RemoveClaim>;

struct NodeCommands {
  NodeId node{};
  std::string name;  // these two are set only with a JoinGroup
  std::string address;
  std::vector<NodeCommand> commands;
};

// Commands that the leader derives.

// Installs the group's first epoch.
struct FormGroup {
  std::string group;
};

struct ExcludeNodes {
  std::vector<NodeId> nodes;
};

// Members that are admitted from now on start at the next round.
struct OpenRound {
  std::string group;
};

struct DecideRound {
  std::string group;
  std::int64_t value = 0;
  std::uint8_t operation_mask = 0;  // a bit for each Operation that a member gave
};

// Stops the renewal of these nodes' leases, and removes their waiters.
struct RevokeClaims {
  std::vector<NodeId> nodes;
};

// The leases of these revoked tokens have expired.
struct ExpireLeases {
  std::vector<std::uint64_t> tokens;
};

// The leases of all earlier generations have expired.
struct EnableLocks {};

using Command = std::variant<NodeCommands, FormGroup, ExcludeNodes, OpenRound, DecideRound,
                             RevokeClaims, ExpireLeases, EnableLocks>;

Bytes encode_commands(const std::vector<Command>& commands);
std::optional<std::vector<Command>> decode_commands(ByteView bytes);

}  // namespace rollcall::agreement
