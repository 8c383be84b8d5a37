#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <span>

#include "codec/agreement/stored.h"
#include "membership/consensus/interfaces.h"

namespace rollcall::consensus {

// A replica's persistent state. The term, the vote and the log are in the checkpoint when a method
// returns. The durable record, which holds the ballot and the voters, is synced in the background.
//
// Invariants: base <= commit <= last; all entries have one ballot; committed entries are applied.
class LogStore {
 public:
  // Restores the previous agent's state. Without a valid checkpoint of this boot, it is a new
  // replica. It writes nothing until the first change.
  LogStore(const Settings& settings, Checkpoint& checkpoint, DurableFile& durable_file,
           StateMachine& state_machine);

  [[nodiscard]] ReplicaId get_replica() const { return replica_; }
  [[nodiscard]] Term get_term() const { return vote_.term; }
  [[nodiscard]] NodeId get_vote() const { return vote_.voted_for; }
  void set_term(Term term, NodeId voted_for = {});

  // Zero if there is no log.
  [[nodiscard]] Ballot get_ballot() const { return base_.term.ballot; }
  [[nodiscard]] LogIndex get_base_index() const { return base_.index; }
  [[nodiscard]] LogIndex get_last_index() const { return base_.index + entries_.size(); }
  [[nodiscard]] LogIndex get_commit_index() const { return commit_index_; }
  // `index` is between the base and the last index.
  [[nodiscard]] LogPosition get_position(LogIndex index) const;
  [[nodiscard]] LogPosition get_last() const { return get_position(get_last_index()); }
  [[nodiscard]] LogPosition get_commit() const { return get_position(commit_index_); }
  // Whether this log is the same as the sender's up to `position`, which has this log's ballot.
  [[nodiscard]] bool has_position(LogPosition position) const;
  [[nodiscard]] const Entry& get_entry(LogIndex index) const;
  // Returns the entries after `previous`, up to `last`.
  [[nodiscard]] std::vector<Entry> copy_entries(LogIndex previous, LogIndex last) const;
  // The latest one, committed or not.
  [[nodiscard]] const Configuration& get_configuration() const;
  [[nodiscard]] const Configuration& get_committed_configuration() const { return committed_; }
  // Whether the generation has committed an entry, and so is on a quorum's stable storage.
  [[nodiscard]] bool is_established() const { return commit_index_ > agreement::kInitialIndex; }

  // Adds entries after `previous`, and removes those that conflict with them.
  void merge_entries(LogIndex previous, std::span<const Entry> entries);
  void commit_entries(LogIndex index);
  // Returns false if the state is malformed.
  bool install_snapshot(const Snapshot& snapshot);
  [[nodiscard]] Snapshot make_snapshot() const;

  [[nodiscard]] const agreement::DurableRecord& get_record() const { return record_; }
  [[nodiscard]] const agreement::DurableRecord& get_synced_record() const { return synced_; }
  // Empty unless the previous record could not be read. It is then never replaced, and the node
  // takes no part in starting a generation, since its ballot and voters are unknown.
  [[nodiscard]] const std::string& get_read_error() const { return read_error_; }
  // Zero until bootstrap has succeeded: a later attempt may choose another.
  [[nodiscard]] std::uint64_t get_cluster_id() const {
    return record_.configuration.is_bootstrap ? 0 : record_.configuration.cluster_id;
  }
  // Keeps `configuration` if its position is higher than the recorded one.
  void record_configuration(const Configuration& configuration);
  // Also moves to the first term of `ballot`.
  void record_promise(Ballot ballot, NodeId candidate);
  // Starts a write, unless the record is synced or a write is in progress.
  void sync_record();
  void on_record_synced();

 private:
  void load_record();
  bool replay_checkpoint(const std::vector<agreement::LogRecord>& records);
  void put_entry(LogIndex index, const Entry& entry);
  void apply_entries(LogIndex index);
  bool load_snapshot(const Snapshot& snapshot);
  void write_frames(const Bytes& frames);
  void rewrite_checkpoint();
  bool start_compaction();
  void trim_entries();

  std::uint64_t boot_id_;
  Checkpoint& checkpoint_;
  DurableFile& durable_file_;
  StateMachine& state_machine_;

  ReplicaId replica_;
  agreement::VoteRecord vote_;
  LogPosition base_;  // precedes the first entry
  std::deque<Entry> entries_;
  LogIndex commit_index_{};
  Configuration committed_;
  LogIndex configuration_index_{};  // of the latest one; at most commit_index_ if it is committed_

  // The checkpoint's size after its last rewrite, which a compaction sets; zero before the first.
  std::shared_ptr<std::atomic<std::size_t>> rewritten_bytes_ =
      std::make_shared<std::atomic<std::size_t>>();
  std::size_t appended_bytes_ = 0;  // since then
  LogIndex snapshot_index_{};       // of the checkpoint's snapshot
  // Of the snapshot before that. The entries since stay in memory, for replicas that lag.
  LogIndex trim_index_{};

  agreement::DurableRecord record_;
  agreement::DurableRecord synced_;
  std::optional<agreement::DurableRecord> syncing_;
  bool is_record_dirty_ = false;
  std::string read_error_;
};

}  // namespace rollcall::consensus
