#include "membership/services/groups/leader/verdict_collector.h"

#include "membership/consensus/quorum.h"

namespace rollcall::groups {
namespace {

using consensus::Liveness;
using namespace std::chrono_literals;

// How long confirmed nodes wait for the rest of their batch.
constexpr Duration kPartialBatchTimeout = 30ms;
// Answers expire, so that a quorum holds the verdict at about one time.
constexpr Duration kQueryLifetime = 2s;
// A new agent's view is incomplete for this long.
constexpr Duration kViewTimeout = 1s;

}  // namespace

agreement::VerdictReply VerdictCollector::answer_query(const consensus::ClusterView& view,
                                                       const agreement::VerdictQuery& query) {
  agreement::VerdictReply reply{query.query_id, query.nodes};
  std::erase_if(reply.live_nodes, [&](NodeId node) {
    const consensus::NodeStatus status = view.get_node_status(node);
    return !status.is_live() &&
           (status.liveness != Liveness::kUnknown || status.age >= kViewTimeout);
  });
  return reply;
}

void VerdictCollector::update_node(NodeId node, Instant now) {
  const consensus::NodeStatus status = context_.view.get_node_status(node);
  if (status.is_live() || !policy_.is_relevant(node)) {
    due_times_.erase(node);
    return;
  }
  const Duration timeout =
      status.liveness == Liveness::kLost ? Duration{} : policy_.get_restart_timeout(status);
  const Instant due = now + std::max(timeout - status.age, Duration{});
  const auto entry = due_times_.try_emplace(node, due).first;
  entry->second = due > now ? due : std::min(entry->second, due);
}

void VerdictCollector::handle_reply(NodeId voter, const agreement::VerdictReply& reply) {
  if (!query_ || reply.query_id != query_->message.query_id) return;
  std::ranges::sort(query_->live_nodes[voter] = reply.live_nodes);
}

std::vector<NodeId> VerdictCollector::take_confirmed(Instant now) {
  std::vector<NodeId> confirmed;
  bool is_complete = true;
  for (const NodeId node : query_->message.nodes) {
    const Instant* due = find_value(due_times_, node);
    if (due == nullptr || *due > now) continue;
    const auto has_verdict = [&](const agreement::Voter& voter) {
      const auto* live_nodes = find_value(query_->live_nodes, voter.node);
      return live_nodes != nullptr && !std::ranges::binary_search(*live_nodes, node);
    };
    if (consensus::has_quorum(context_.get_configuration(), has_verdict)) {
      confirmed.push_back(node);
    } else if (now < query_->started_at + kPartialBatchTimeout) {
      return {};
    } else {
      is_complete = false;
    }
  }
  for (const NodeId node : confirmed) due_times_.erase(node);
  if (is_complete) query_.reset();
  return confirmed;
}

std::vector<NodeId> VerdictCollector::collect_nodes(Instant earliest, Instant now) {
  if (query_ && (now >= query_->started_at + kQueryLifetime || now < earliest)) query_.reset();
  std::vector<NodeId> confirmed = query_ ? take_confirmed(now) : std::vector<NodeId>{};

  deadline_ = kNever;
  std::vector<NodeId> due_nodes;
  Instant start_at = kNever;  // of a query for the due nodes that are not in the current one
  for (const auto& [node, due] : due_times_) {
    if (due > now) {
      deadline_ = std::min(deadline_, due);
      continue;
    }
    due_nodes.push_back(node);
    if (query_ && std::ranges::binary_search(query_->message.nodes, node)) continue;
    const Duration window = context_.host.has_suspect_nodes() ? policy_.batch_window : Duration{};
    start_at = std::min(start_at, std::max(earliest, due + window));
  }
  if (query_) start_at = std::max(start_at, query_->started_at + kPartialBatchTimeout);
  if (now >= start_at) {
    query_ = {{++query_counter_, std::move(due_nodes)}, now};
    retry_timer_.reset(now);
  } else {
    deadline_ = std::min(deadline_, start_at);
  }
  if (!query_) return confirmed;
  if (retry_timer_.is_due(now)) {
    retry_timer_.arm(now);
    for (const NodeId voter : consensus::list_voter_nodes(context_.get_configuration())) {
      const auto* live_nodes = find_value(query_->live_nodes, voter);
      // The transport retransmits, so only a voter that has disagreed is asked again.
      const bool should_ask =
          live_nodes != nullptr ? !live_nodes->empty() : now == query_->started_at;
      if (should_ask && context_.view.get_node_status(voter).is_live()) {
        context_.transport.send_message(voter, query_->message, consensus::Delivery::kReliable);
      }
    }
  }
  deadline_ = std::min(deadline_, retry_timer_.get_deadline());
  return confirmed;
}

}  // namespace rollcall::groups
