#pragma once

#include <memory>

#include "membership/consensus/candidate.h"
#include "membership/consensus/follower.h"
#include "membership/consensus/leader.h"

namespace rollcall::consensus {

enum class Availability : std::uint8_t {
  kUnused,     // nobody has asked for the log
  kStarting,   // no leader yet since then, for less than kBlockedTimeout or before bootstrap
  kAvailable,  // this node has a leader and a quorum, or lost them a moment ago
  kBlocked,
};

// One node's side of the replicated log: Raft with pre-votes and joint consensus. Elections follow
// the failure detector's verdicts instead of timeouts, so an idle log sends nothing.
// docs/agreement-design.md explains it.
//
// It has no clock, socket, thread or global. After any call or batch of calls, call run_timers(),
// which sends what is pending, and call it again at get_next_deadline().
class Replica {
 public:
  // How long a node may lack a leader or a quorum before it is blocked.
  static constexpr Duration kBlockedTimeout = std::chrono::seconds(1);

  // All of these outlive the replica.
  struct Dependencies {
    const ClusterView& view;
    Transport& transport;
    Checkpoint& checkpoint;
    DurableFile& durable_file;
    StateMachine& state_machine;
  };

  // It is active if the checkpoint has a log.
  Replica(const Settings& settings, const Dependencies& dependencies, Instant now);

  // Until this call or the first message, the replica sends and writes nothing.
  void activate(Instant now);

  void handle_message(NodeId sender, const agreement::LogMessage& message, Instant now);
  // `has_lost_messages`: the node restarted, or reliable messages to it were discarded.
  void on_node_changed(NodeId node, bool has_lost_messages, Instant now);
  void on_record_synced();
  // Clears the leader unless it answers soon.
  void check_leader(Instant now);
  // States that `nodes` are off, so that the others may start a generation. Empty withdraws that.
  void set_forgotten(std::set<NodeId> nodes, Instant now);

  void run_timers(Instant now);
  [[nodiscard]] Instant get_next_deadline() const;

  // Null unless this node leads.
  [[nodiscard]] Leader* get_leader_role() { return leader_role_.get(); }
  // Zero unless a leader of the current term is known and alive.
  [[nodiscard]] NodeId get_leader() const;
  [[nodiscard]] Availability get_availability() const { return availability_; }
  // Whether this node has a leader and a quorum now, and has applied the known commits.
  [[nodiscard]] bool has_contact() const { return contact_lost_at_ == kNever; }
  // What a peer has recently shown.
  [[nodiscard]] Mismatch get_mismatch(Instant now) const {
    return now < mismatch_expiry_ ? mismatch_ : Mismatch::kNone;
  }
  [[nodiscard]] const LogStore& get_log() const { return log_; }
  [[nodiscard]] const Settings& get_settings() const { return settings_; }

 private:
  void handle_body(NodeId sender, const agreement::LogMessage& message, Instant now);
  void handle_vote_request(NodeId sender, const agreement::VoteRequest& request, Instant now);
  void handle_hint(NodeId sender, const agreement::LeaderHint& hint, Instant now);
  void answer_leader_query(NodeId sender, Instant now);
  void compare_fingerprint(std::uint64_t fingerprint, Instant now);
  void record_mismatch(Mismatch mismatch, Instant now);
  void accept_leader(NodeId leader, Instant now);
  void clear_leader();
  void search_leader(Instant now);
  void update_leader_search(Instant now);
  void update_availability(Instant now);

  Settings settings_;
  const ClusterView& view_;
  LogStore log_;
  LogChannel channel_;
  ReplicaContext context_{settings_, view_, log_, channel_};
  VoteHandler vote_handler_{context_};
  Candidate candidate_{context_, vote_handler_};
  Follower follower_{context_};
  std::unique_ptr<Leader> leader_role_;

  NodeId leader_{};  // of the current term
  NodeId last_leader_{};
  Instant leader_heard_at_{};
  Instant check_deadline_ = kNever;
  Instant resign_at_ = kNever;
  bool is_searching_ = false;
  std::size_t search_count_ = 0;
  RetryTimer search_timer_{std::chrono::milliseconds(200), std::chrono::seconds(2)};

  Availability availability_ = Availability::kUnused;
  Instant contact_lost_at_{};
  Mismatch mismatch_{};
  Instant mismatch_expiry_{};
  // The voters' liveness, cached for the configuration at `counted_position_`.
  std::optional<LogPosition> counted_position_;
  bool has_alive_quorum_ = false;
  bool has_failed_majority_ = false;
};

}  // namespace rollcall::consensus
