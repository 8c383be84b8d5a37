#pragma once

#include <optional>

#include "membership/consensus/log_channel.h"

namespace rollcall::consensus {

// How long a generation's election may take. Each vote waits for a sync.
inline constexpr Duration kGenerationVoteTimeout = std::chrono::seconds(3);

// Answers vote requests.
class VoteHandler {
 public:
  explicit VoteHandler(const ReplicaContext& context) : context_(context) {}

  // Returns whether it was granted. A pre-vote is denied while this node has a leader.
  bool handle_request(NodeId candidate, const agreement::VoteRequest& request, bool has_leader,
                      Instant now);
  // Answers the pre-vote that was last denied for that reason again: its candidate may have learned
  // of the leader's failure first. Returns whether it was granted.
  bool on_leader_lost(Instant now);
  void on_record_synced();

  // Whether this node has recently voted for a generation that `candidate` does not lead.
  [[nodiscard]] bool is_promised_to_other(NodeId candidate, Instant now) const;

 private:
  struct PendingRequest {
    NodeId candidate{};
    agreement::VoteRequest request;
    Instant received_at;
  };

  bool grant_leader_vote(NodeId candidate, const agreement::VoteRequest& request);
  bool grant_generation_vote(NodeId candidate, const agreement::VoteRequest& request, Instant now);
  void send_reply(NodeId candidate, const agreement::VoteRequest& request, bool is_granted);

  ReplicaContext context_;
  std::optional<PendingRequest> denied_pre_vote_;
  std::optional<PendingRequest> unsynced_vote_;
  Instant promise_expiry_{};
};

}  // namespace rollcall::consensus
