#pragma once

#include "membership/consensus/log_channel.h"
#include "membership/consensus/retry_timer.h"

namespace rollcall::consensus {

// Receives the log: from the leader directly, or as a learner from published notices. A learner
// that misses entries fetches them from a voter.
class Follower {
 public:
  explicit Follower(const ReplicaContext& context) : context_(context) {}

  // `leader` leads the current term.
  void handle_append(NodeId leader, const agreement::AppendRequest& request);
  void reject_request(NodeId leader, std::uint64_t sequence);
  void report_durable_position(NodeId leader);

  // Committed entries are valid from any sender, in any term of their generation.
  void handle_notice(NodeId sender, const agreement::CommitNotice& notice, Instant now);
  void handle_snapshot(const Snapshot& snapshot);
  void handle_fetch(NodeId sender, const agreement::FetchRequest& request);

  // Whether this node has applied all that it knows to be committed, in the current term.
  [[nodiscard]] bool is_synced() const;

  void run_timers(Instant now);
  [[nodiscard]] Instant get_next_deadline() const { return fetch_timer_.get_deadline(); }

 private:
  [[nodiscard]] bool is_behind() const;
  void note_commit(Ballot ballot, LogIndex index);
  void send_reply(NodeId leader, std::uint64_t sequence, bool is_accepted, LogIndex index);

  ReplicaContext context_;
  std::pair<Ballot, LogIndex> known_commit_;
  NodeId notice_sender_{};
  std::uint64_t fetch_count_ = 0;
  RetryTimer fetch_timer_{std::chrono::milliseconds(40), std::chrono::seconds(4)};
};

}  // namespace rollcall::consensus
