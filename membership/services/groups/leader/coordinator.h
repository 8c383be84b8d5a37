#pragma once

#include <deque>

#include "membership/services/groups/leader/group_former.h"
#include "membership/services/groups/leader/lease_expirer.h"
#include "membership/services/groups/leader/round_collector.h"
#include "membership/services/groups/leader/verdict_collector.h"

namespace rollcall::groups {

// Composes the log's entries during one term as the leader. It composes an entry only when all
// earlier ones are applied, so each decision is made on exactly the state that it will change, and
// whatever arrives meanwhile shares the next entry.
class Coordinator {
 public:
  // `query_counter` outlives the term, so that a late reply matches no later query.
  Coordinator(const Context& context, std::uint64_t& query_counter, Instant now);

  [[nodiscard]] agreement::Term get_term() const { return term_; }

  void handle_proposal(NodeId node, agreement::Proposal proposal, Instant now);
  void handle_verdict_reply(NodeId voter, const agreement::VerdictReply& reply);
  GroupFormer& get_group_former() { return group_former_; }
  LeaseExpirer& get_lease_expirer() { return lease_expirer_; }
  void on_node_changed(NodeId node, Instant now);

  // Call it only while the log is idle. No node is excluded before `verdicts_from`.
  std::vector<agreement::Command> compose_entry(Instant verdicts_from, Instant now);
  // When to call compose_entry() next, if the log is idle.
  [[nodiscard]] Instant get_next_deadline() const;

 private:
  void refresh_state(Instant now);
  void take_proposals(std::vector<agreement::Command>& commands);

  Context context_;
  agreement::Term term_;
  Instant elected_at_;
  std::uint64_t state_version_ = 0;

  std::map<NodeId, agreement::ProposalId> last_proposals_;
  std::deque<agreement::NodeCommands> queue_;
  std::size_t queued_command_count_ = 0;
  Instant flush_at_ = kNever;
  std::vector<NodeId> proposers_;  // in the last entry; they may have failed before it was applied

  GroupFormer group_former_{context_};
  RoundCollector rounds_;
  VerdictCollector exclusions_;
  VerdictCollector revocations_;
  LeaseExpirer lease_expirer_;
};

}  // namespace rollcall::groups
