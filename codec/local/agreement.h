#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "codec/agreement/operation.h"

// The socket's requests and responses for epochs, `agree`, spares and locks.
//
// `worker` is the instance of a worker on this node, from Registered. Any connection may name it,
// so a command under `rollcall run` can act for that worker. The agent enforces each `timeout`, and
// then gives Refused with kNoQuorum or kTimeout. A negative timeout never expires.
namespace rollcall::local {

// The values of these enumerations are on the wire: add at the end only.
enum class EpochState : std::uint8_t { kActive, kUndersized, kBlocked, kExcluded };
inline constexpr std::array<std::string_view, 4> kEpochStateNames{"active", "undersized", "blocked",
                                                                  "excluded"};

struct EpochMember {
  std::string name;  // "n1/reco"
  std::string node;
  std::string address;         // of the node's agent, when the worker joined
  std::uint64_t instance = 0;  // with `name`, gives the handle
  std::uint32_t rank = 0;
  std::uint64_t since_epoch = 0;

  bool operator==(const EpochMember&) const = default;
};

// The leading members of the next EpochReport or Agreed with the same request id.
struct EpochChunk {
  std::vector<EpochMember> members;

  bool operator==(const EpochChunk&) const = default;
};

struct EpochReport {
  std::string group;
  std::uint64_t number = 0;
  EpochState state = EpochState::kActive;
  std::uint32_t group_size = 0;            // zero if the group has no size
  std::optional<std::uint32_t> own_index;  // of the request's worker, if it is a member
  std::uint32_t member_count = 0;
  // In rank order, after those of the EpochChunks. Omitted if `number` is `cached_epoch`.
  std::vector<EpochMember> members;

  bool operator==(const EpochReport&) const = default;
};

// Enters the group in the log. Answered at once by GroupOpened.
struct OpenGroup {
  std::string group;

  bool operator==(const OpenGroup&) const = default;
};

struct GroupOpened {
  // Of the group's word in table::get_epoch_numbers(), until this connection closes.
  std::uint32_t slot = 0;

  bool operator==(const GroupOpened&) const = default;
};

// Answered by EpochReport once the number exceeds `after`, or `worker` is excluded.
struct GetEpoch {
  std::string group;         // empty selects the group of `worker`
  std::uint64_t worker = 0;  // zero for a client that is no worker
  std::uint64_t after = 0;
  std::uint64_t cached_epoch = 0;
  bool follow = false;  // an EpochReport follows for each later change of number or state
  std::chrono::milliseconds timeout{-1};  // for the first report

  bool operator==(const GetEpoch&) const = default;
};

// Sets the minimum size that `worker` requires of its group. Answered at once by Done.
struct SetMinSize {
  std::uint64_t worker = 0;
  std::uint32_t min_size = 0;

  bool operator==(const SetMinSize&) const = default;
};

// Makes a worker that has no group a spare. Answered by EpochReport once it has a rank.
struct OfferSpare {
  std::uint64_t worker = 0;
  std::string group;
  std::uint32_t min_size = 0;

  bool operator==(const OfferSpare&) const = default;
};

// Answered by EpochReport once `worker` is a member.
struct Rejoin {
  std::uint64_t worker = 0;
  std::chrono::milliseconds timeout{-1};

  bool operator==(const Rejoin&) const = default;
};

// Answered by Agreed. Resumes the worker's previous call, with that call's operation and value,
// if that has the same `call_id` or its outcome was not delivered.
struct Agree {
  std::uint64_t worker = 0;
  std::uint64_t call_id = 0;  // random and not zero
  agreement::Operation operation{};
  std::int64_t value = 0;
  std::uint64_t cached_epoch = 0;
  bool needs_confirmation = false;  // the outcome counts as delivered only after ConfirmAgreed
  std::chrono::milliseconds timeout{-1};
  std::uint64_t last_round = 0;  // of the client's last Agreed, for an agent that lost its record

  bool operator==(const Agree&) const = default;
};

struct Agreed {
  std::int64_t value = 0;
  std::uint64_t round = 0;
  EpochReport epoch;

  bool operator==(const Agreed&) const = default;
};

// Answered by Done.
struct ConfirmAgreed {
  std::uint64_t worker = 0;
  std::uint64_t call_id = 0;

  bool operator==(const ConfirmAgreed&) const = default;
};

// Answered by a Lease when the lock is granted and at each renewal, and finally by Refused: with
// kLeaseLost if the lease ended or the lock was released.
struct AcquireLock {
  std::string name;
  std::uint64_t claim_id = 0;  // random and not zero; the same again after a reconnection
  std::uint64_t token = 0;     // after a reconnection, that of the lease to resume
  std::string owner;           // for ListLocks: a worker's name without the node, or PROGRAM.PID
  // Other processes act under the lease, so the exit of the caller does not free the lock.
  bool covers_process_tree = false;
  std::chrono::milliseconds timeout{-1};  // for the grant; zero fails if the lock has a holder

  bool operator==(const AcquireLock&) const = default;
};

struct Lease {
  std::uint64_t token = 0;
  std::int64_t expiry_ns = 0;  // on the agent's CLOCK_BOOTTIME

  bool operator==(const Lease&) const = default;
};

// States that nothing acts under the claim any more, or ends its wait. Answered at once by Done.
struct ReleaseLock {
  std::uint64_t claim_id = 0;

  bool operator==(const ReleaseLock&) const = default;
};

// Answered by LockList.
struct ListLocks {
  bool operator==(const ListLocks&) const = default;
};

struct LockList {
  struct Lock {
    std::string name;
    std::string holder;  // "NODE/OWNER"; empty while a new generation waits for earlier leases
    std::uint64_t token = 0;
    bool is_revoked = false;  // the lock passes on when the holder's lease has expired
    std::uint32_t waiter_count = 0;
    std::vector<std::string> waiters;  // the first few, in order

    bool operator==(const Lock&) const = default;
  };
  std::vector<Lock> locks;
  bool is_blocked = false;  // this node has no quorum, so the list may be stale
  bool has_more = false;    // another LockList follows

  bool operator==(const LockList&) const = default;
};

// States that these nodes are powered off. Answered by Done once this node has a quorum.
struct ForceForget {
  std::vector<std::string> nodes;
  std::chrono::milliseconds timeout{10'000};

  bool operator==(const ForceForget&) const = default;
};

using AgreementRequest =
    std::variant<OpenGroup, GetEpoch, SetMinSize, OfferSpare, Rejoin, Agree, ConfirmAgreed,
                 AcquireLock, ReleaseLock, ListLocks, ForceForget>;

enum class QuorumState : std::uint8_t { kUnused, kForming, kAvailable, kBlocked };
inline constexpr std::array<std::string_view, 4> kQuorumStateNames{"unused", "forming", "available",
                                                                   "blocked"};

// A part of StatusReport.
struct AgreementStatus {
  struct Group {
    std::string name;
    std::uint64_t epoch = 0;  // zero before the first
    EpochState state = EpochState::kActive;
    std::uint32_t member_count = 0;
    std::uint32_t spare_count = 0;

    bool operator==(const Group&) const = default;
  };
  QuorumState quorum = QuorumState::kUnused;
  std::uint32_t expected_node_count = 0;  // zero if unknown
  std::string leader;                     // empty if unknown
  std::vector<std::string> voters;
  std::uint32_t live_voter_count = 0;
  std::uint32_t generation = 0;
  std::uint64_t term = 0;
  std::uint64_t commit_index = 0;
  std::uint32_t lock_count = 0;
  std::vector<Group> groups;  // the first 256, by name

  bool operator==(const AgreementStatus&) const = default;
};

}  // namespace rollcall::local
