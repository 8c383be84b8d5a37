#pragma once

#include <set>

#include "membership/consensus/retry_timer.h"
#include "membership/services/groups/context.h"

namespace rollcall::groups {

// What this node needs in the log and does not see there yet.
struct PendingChanges {
  std::set<agreement::NodeCommand> commands;
  std::set<agreement::Contribution> contributions;
};

// Sends the pending changes to the leader: each at once, and all again after a change of leader or
// a timeout. Nothing is acknowledged; a change stops being pending when the state shows it.
class Proposer {
 public:
  Proposer(const Context& context, std::uint64_t agent_generation)
      : context_(context), id_{agent_generation} {}

  void set_generation(std::uint64_t generation) { id_.agent_generation = generation; }
  // Whether there is a leader, and this node has applied the entries of earlier terms.
  [[nodiscard]] bool can_propose() const;
  void propose_changes(PendingChanges changes, Instant now);
  // Returns whether it repeated a proposal because of a timeout.
  bool run_timers(Instant now);
  [[nodiscard]] Instant get_next_deadline() const { return retry_timer_.get_deadline(); }

 private:
  // Returns whether there was a difference.
  bool send_difference(const PendingChanges& sent);

  Context context_;
  agreement::ProposalId id_;
  PendingChanges pending_;
  std::optional<agreement::Term> sent_term_;
  consensus::RetryTimer retry_timer_{std::chrono::milliseconds(300), std::chrono::seconds(5)};
};

}  // namespace rollcall::groups
