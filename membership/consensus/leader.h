#pragma once

#include <map>

#include "membership/consensus/log_channel.h"
#include "membership/consensus/retry_timer.h"

namespace rollcall::consensus {

// One term as the leader. leader.cc replicates the log, and reconfiguration.cc changes the voters.
//
// It replicates directly to the voters and to the lowest live nodes, which may become voters. Any
// others learn the commits from a published CommitNotice. It sends nothing while the log is idle.
class Leader {
 public:
  Leader(const ReplicaContext& context, Instant now);

  // Whether every entry is committed and applied, one of them in this term.
  [[nodiscard]] bool is_idle() const;
  void append_entry(decltype(Entry::payload) payload, Instant now);
  // Starts no change of voters before `time`.
  void hold_reconfiguration(Instant time) { hold_until_ = time; }

  void handle_reply(NodeId node, ReplicaId replica, const agreement::AppendReply& reply,
                    Instant now);
  // Tells `node` who leads, and checks its log.
  void contact_node(NodeId node);
  void on_node_changed(NodeId node, bool has_lost_messages, Instant now);

  void run_timers(Instant now);
  [[nodiscard]] Instant get_next_deadline() const;

  // Whether a quorum of the voters is alive and answers.
  [[nodiscard]] bool has_responsive_quorum() const;
  // Whether a committed configuration has removed this replica.
  [[nodiscard]] bool is_removed() const;
  void announce_resignation();

 private:
  struct Follower {
    ReplicaId replica{};  // zero until it replies
    LogIndex sent_index{};
    LogIndex match_index{};
    LogIndex sent_commit{};
    LogPosition durable_position;
    std::uint64_t first_sequence = 0;    // rejections of earlier requests are stale
    std::uint64_t awaited_sequence = 0;  // of the last request that needs a reply
    bool needs_probe = true;
    bool is_overdue = false;
    RetryTimer timer{std::chrono::milliseconds(500), std::chrono::seconds(4)};
  };

  // leader.cc
  void refresh_followers();
  [[nodiscard]] const Follower* find_follower(const Voter& voter) const;
  [[nodiscard]] bool is_self(const Voter& voter) const;
  [[nodiscard]] LogIndex compute_commit_index() const;
  void replicate_entries(Instant now);
  void send_entries(NodeId node, Follower& follower, LogIndex commit_index, Instant now);
  [[nodiscard]] agreement::CommitNotice make_commit_notice() const;

  // reconfiguration.cc
  [[nodiscard]] bool is_configuration_durable() const;
  [[nodiscard]] bool is_durable_at_expected_hosts() const;
  std::vector<Voter> select_next_voters(Instant now);
  void schedule_reconfiguration(Instant now);
  // Returns whether it appended a configuration.
  bool advance_reconfiguration(Instant now);

  ReplicaContext context_;
  std::map<NodeId, Follower> followers_;
  bool are_followers_stale_ = true;
  bool has_learners_ = false;
  std::uint64_t sequence_ = 0;
  LogIndex published_index_{};
  Instant broadcast_at_ = kNever;  // uncommitted entries then go beyond a minimal quorum
  Instant reconfigure_at_ = kNever;
  Instant hold_until_{};
  bool should_select_voters_ = false;
};

}  // namespace rollcall::consensus
