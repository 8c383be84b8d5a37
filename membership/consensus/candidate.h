#pragma once

#include "membership/consensus/generation.h"
#include "membership/consensus/retry_timer.h"
#include "membership/consensus/vote_handler.h"

namespace rollcall::consensus {

// Campaigns while this node has no leader. Candidates start in the order of their node ids, so the
// first usually wins alone. Each election follows a pre-vote (Ongaro's thesis, section 9.6).
class Candidate {
 public:
  Candidate(const ReplicaContext& context, VoteHandler& vote_handler)
      : context_(context), vote_handler_(vote_handler) {}

  // Starts, or starts sooner because the view has changed.
  void schedule_campaign(Instant now);
  // Leaves time for a candidate that this node has granted a vote.
  void postpone_campaign(Instant now);
  void stop_campaigns();
  // Leaves `nodes` out of the next generation's quorum. Empty withdraws that.
  void set_forgotten(std::set<NodeId> nodes) { forgotten_ = std::move(nodes); }

  void handle_reply(NodeId node, ReplicaId replica, const agreement::VoteReply& reply, Instant now);
  // Returns true if this node has won, and so leads the current term.
  [[nodiscard]] bool run_timers(Instant now);
  [[nodiscard]] Instant get_next_deadline() const { return timer_.get_deadline(); }

  // The live nodes that may campaign, in order.
  [[nodiscard]] std::vector<NodeId> list_candidates() const;

 private:
  struct Campaign {
    agreement::VoteRequest request;
    std::set<NodeId> awaited;  // asked, and no reply yet
    Votes votes;
    bool is_denied = false;
    bool is_forced = false;
  };

  [[nodiscard]] Duration get_stagger() const;
  [[nodiscard]] bool can_lead_generation() const;
  void start_campaign(Instant now);
  bool start_generation_campaign(Instant now);
  void send_requests(const std::vector<NodeId>& nodes);
  [[nodiscard]] bool has_won_generation() const;
  bool needs_generation(Instant now);
  bool advance_leader_campaign(Instant now);
  bool advance_generation_campaign(Instant now);

  ReplicaContext context_;
  VoteHandler& vote_handler_;
  std::set<NodeId> forgotten_;
  std::optional<Campaign> campaign_;
  RetryTimer timer_{std::chrono::milliseconds(100), std::chrono::seconds(2)};
  bool should_try_generation_ = false;  // the two kinds alternate
  Votes pre_votes_;                     // of the current generation campaign
  // Consecutive pre-votes in which a generation had a quorum.
  int quorum_count_ = 0;
  Instant quorum_since_{};
};

}  // namespace rollcall::consensus
