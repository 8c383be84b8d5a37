#pragma once

#include <optional>

#include "codec/agreement/commands.h"
#include "codec/agreement/log.h"

// The agreement messages between agents.
namespace rollcall::agreement {

enum class ElectionKind : std::uint8_t {
  kLeader,      // Raft's election, among the replicas of one generation
  kGeneration,  // starts a generation, among the recorded nodes or the expected hosts
};
constexpr ElectionKind get_max_value(ElectionKind /*tag*/) { return ElectionKind::kGeneration; }

struct VoteRequest {
  ElectionKind kind{};
  bool is_pre_vote = false;  // changes no term and no vote
  Term term;
  LogPosition position;           // of the last entry, or for kGeneration of the recorded voters
  std::uint64_t fingerprint = 0;  // of the candidate's expected hosts
};

struct VoteReply {
  ElectionKind kind{};
  bool is_pre_vote = false;
  Term term;  // the request's
  bool is_granted = false;
  std::uint64_t fingerprint = 0;
  Configuration newer_record;  // for kGeneration, if the request's position is lower
};

struct AppendRequest {
  std::uint64_t sequence = 0;  // tells a stale rejection from a new one
  LogPosition previous;
  std::vector<Entry> entries;
  LogIndex commit_index{};
  bool needs_reply = false;  // a rejection is always sent
};

// Has no reply. A leader follows it with an AppendRequest.
struct SnapshotTransfer {
  Snapshot snapshot;
};

struct AppendReply {
  std::uint64_t sequence = 0;  // zero if it only reports `durable_position`
  bool is_accepted = false;
  // The match index. In a rejection, the commit index, or zero for the log of another generation.
  LogIndex index{};
  LogPosition durable_position;  // of the latest configuration on stable storage
};

// Starts the receiver's replica. Answered by the leader's log, or else by LeaderHint.
struct FindLeader {};

enum class Mismatch : std::uint8_t {
  kNone,
  kExpectedHosts,  // prevents a bootstrap
  kLog,            // the nodes' logs come from different bootstraps
};
constexpr Mismatch get_max_value(Mismatch /*tag*/) { return Mismatch::kLog; }

struct LeaderHint {
  NodeId leader{};      // zero if unknown
  Mismatch mismatch{};  // why the sender has no leader
};

// Committed entries, for a node that the leader does not replicate to.
struct CommitNotice {
  NodeId leader{};  // the sender if it is the leader, else zero
  LogPosition commit;
  LogIndex first_index{};
  std::vector<Entry> entries;
};

// Answered by CommitNotice or SnapshotTransfer.
struct FetchRequest {
  LogPosition commit;
};

struct LogMessage {
  std::uint64_t cluster_id = 0;  // zero if the sender has none
  Term term;                     // the sender's current term
  ReplicaId replica{};
  std::variant<VoteRequest, VoteReply, AppendRequest, SnapshotTransfer, AppendReply, FindLeader,
               LeaderHint, CommitNotice, FetchRequest>
      body;
};

// One node's input to an `agree` round.
struct Contribution {
  std::string group;
  std::uint64_t round = 0;
  // The highest since_epoch of the members that it covers. Zero if some have not called yet.
  std::uint64_t covered_epoch = 0;
  std::int64_t value = 0;
  std::uint8_t operation_mask = 0;

  auto operator<=>(const Contribution&) const = default;
};

// The leader accepts a node's proposals only in its own term and in rising order, so a delayed
// command never undoes a later one.
struct ProposalId {
  std::uint64_t agent_generation = 0;
  std::uint64_t sequence = 0;

  auto operator<=>(const ProposalId&) const = default;
};

struct Proposal {
  Term term;
  ProposalId id;
  NodeCommands commands;
  std::vector<Contribution> contributions;
};

// Asks a voter which of these nodes it holds to be failed too.
struct VerdictQuery {
  std::uint64_t query_id = 0;
  std::vector<NodeId> nodes;
};

struct VerdictReply {
  std::uint64_t query_id = 0;
  std::vector<NodeId> live_nodes;
};

struct RenewalRequest {
  std::uint64_t query_id = 0;
  LogPosition configuration;  // the holder's committed one
  std::uint32_t lease_ms = 0;
  bool is_retry = false;  // the reply is sent reliably
  std::vector<std::uint64_t> tokens;
};

struct RenewalReply {
  std::uint64_t query_id = 0;
  ReplicaId replica{};
  std::vector<std::uint64_t> revoked_tokens;
};

// Answered only by a voter that has applied the revocation of every token.
struct ExpiryQuery {
  std::uint64_t query_id = 0;
  Ballot ballot{};
  std::vector<std::uint64_t> tokens;
};

struct ExpiryReply {
  std::uint64_t query_id = 0;
  ReplicaId replica{};
  std::uint32_t remaining_ms = 0;  // until the last lease that this voter renewed has expired
};

using Message = std::variant<LogMessage, Proposal, VerdictQuery, VerdictReply, RenewalRequest,
                             RenewalReply, ExpiryQuery, ExpiryReply>;

Bytes encode_message(const Message& message);
// Returns nothing for a malformed message, or one of another format version.
std::optional<Message> decode_message(ByteView bytes);

// Whether the voter lists are sorted, within the limit, and not empty.
bool is_valid(const Configuration& configuration);

}  // namespace rollcall::agreement
