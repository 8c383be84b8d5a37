#pragma once

#include <functional>

#include "membership/consensus/retry_timer.h"
#include "membership/services/groups/context.h"

namespace rollcall::groups {

// Turns the leader's verdicts on nodes into batches that a quorum of the voters shares. A leader
// that is cut off, or sees a node wrongly, therefore leaves nothing in its log to commit later.
class VerdictCollector {
 public:
  struct Policy {
    // Whether the state has anything of the node's to remove.
    std::function<bool(NodeId)> is_relevant;
    // How long a node whose agent has ended, or is not in the view, may take to come back.
    std::function<Duration(const consensus::NodeStatus&)> get_restart_timeout;
    Duration batch_window{};  // how long a verdict waits while other nodes are suspect
  };

  VerdictCollector(const Context& context, Policy policy, std::uint64_t& query_counter)
      : context_(context), policy_(std::move(policy)), query_counter_(query_counter) {}

  // Call it when the node's liveness or relevance may have changed.
  void update_node(NodeId node, Instant now);
  void handle_reply(NodeId voter, const agreement::VerdictReply& reply);
  // Starts no query before `earliest`. Returns the confirmed nodes, which are then forgotten.
  std::vector<NodeId> collect_nodes(Instant earliest, Instant now);
  [[nodiscard]] Instant get_next_deadline() const { return deadline_; }

  static agreement::VerdictReply answer_query(const consensus::ClusterView& view,
                                              const agreement::VerdictQuery& query);

 private:
  struct Query {
    agreement::VerdictQuery message;
    Instant started_at;
    std::map<NodeId, std::vector<NodeId>> live_nodes;  // by voter, sorted
  };

  std::vector<NodeId> take_confirmed(Instant now);

  Context context_;
  Policy policy_;
  std::uint64_t& query_counter_;
  std::map<NodeId, Instant> due_times_;
  std::optional<Query> query_;
  consensus::RetryTimer retry_timer_{std::chrono::milliseconds(4), std::chrono::milliseconds(250)};
  Instant deadline_ = kNever;
};

}  // namespace rollcall::groups
