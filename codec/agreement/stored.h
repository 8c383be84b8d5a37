#pragma once

#include <optional>

#include "codec/agreement/commands.h"
#include "codec/agreement/operation.h"

// The agreement files. Each is a format version and a sequence of frames; a frame is a length, a
// record and a checksum.
namespace rollcall::agreement {

// The state file, which is synced to stable storage and survives a reboot.
struct DurableRecord {
  Ballot promised_ballot{};
  NodeId voted_for{};           // in that ballot
  Configuration configuration;  // the highest position ever seen, committed or not

  bool operator==(const DurableRecord&) const = default;
};

// The records of the log's checkpoint, which survives only the agent.

struct CheckpointHeader {
  std::uint64_t boot_id = 0;
  ReplicaId replica{};
};

struct VoteRecord {
  Term term;
  NodeId voted_for{};
};

// Replaces the entries from `index` on.
struct EntryRecord {
  LogIndex index{};
  Entry entry;
};

struct CommitRecord {
  LogIndex index{};
};

using LogRecord = std::variant<CheckpointHeader, VoteRecord, Snapshot, EntryRecord, CommitRecord>;

// The records of the workers' checkpoint. The last one for an instance counts.

struct AgreeCall {
  std::uint64_t call_id = 0;  // zero if there is no call
  std::uint64_t round = 0;    // zero until the worker is a member
  Operation operation{};
  std::int64_t value = 0;
  bool is_delivered = false;
  std::uint64_t previous_round = 0;  // of the last outcome that was delivered before this call

  bool operator==(const AgreeCall&) const = default;
};

struct WorkerRecord {
  std::uint64_t instance = 0;
  std::string spare_group;
  std::uint32_t spare_rank = kNoRank;  // once it was given one
  std::uint32_t min_size = 0;
  std::uint32_t rejoin_count = 0;
  bool has_joined = false;       // a JoinGroup was proposed at this rejoin_count
  std::uint32_t generation = 0;  // in which it was proposed
  bool was_admitted = false;     // at this rejoin_count
  AgreeCall call;

  bool operator==(const WorkerRecord&) const = default;
};

// `Record` is DurableRecord, LogRecord or WorkerRecord.
Bytes encode_file_header();
template <typename Record>
void append_frame(Bytes& output, const Record& record);
// Ignores a truncated last frame, which a killed writer leaves. Returns nothing for any other
// damage, and for another format version.
template <typename Record>
std::optional<std::vector<Record>> decode_file(ByteView bytes);

}  // namespace rollcall::agreement
