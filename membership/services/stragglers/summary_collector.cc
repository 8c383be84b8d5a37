#include "membership/services/stragglers/summary_collector.h"

#include <algorithm>
#include <bit>
#include <span>

#include "membership/services/stragglers/summary.h"

namespace rollcall::stragglers {
namespace {

using progress::SummaryRequest;
using progress::SummaryResponse;

using Position = SummaryCollector::Position;
using namespace std::chrono_literals;

// A node waits kTimeoutPerHop longer than the one that it asked, and so gets that one's partial
// result. The tree's depth is at most about log2 of the node count.
constexpr Duration kRootTimeout = 1s;
constexpr Duration kTimeoutPerHop = 50ms;
constexpr int kMaxDepth = 16;
// Four kinds of query for each worker of a full node. Further requests time out.
constexpr std::size_t kMaxRoundCount = 8192;

struct TreeNode {
  Position parent = 0;
  std::vector<Position> children;
  int depth = 0;
};

// The fingers of the first node of `subtree` among the others, by the rule of swim::Ring.
std::vector<Position> list_children(std::span<const Position> subtree) {
  std::vector<Position> children;
  for (auto next = subtree.begin() + 1; next != subtree.end();) {
    children.push_back(*next);
    const auto get_level = [&](Position node) { return std::bit_width(node - subtree.front()); };
    next = children.size() == 1
               ? next + 1
               : std::ranges::upper_bound(next, subtree.end(), get_level(*next), {}, get_level);
  }
  return children;
}

// A child's subtree ends before the next child. `nodes` contains `self`.
TreeNode locate_in_tree(std::span<const Position> nodes, Position self) {
  TreeNode node{.children = list_children(nodes)};
  while (nodes.front() != self) {
    const Position parent = nodes.front();
    const auto next_child = std::ranges::upper_bound(node.children, self);
    nodes = {std::ranges::lower_bound(nodes, *std::prev(next_child)),
             next_child == node.children.end() ? nodes.end()
                                               : std::ranges::lower_bound(nodes, *next_child)};
    node = {parent, list_children(nodes), std::min(node.depth + 1, kMaxDepth)};
  }
  return node;
}

}  // namespace

void SummaryCollector::handle_message(Position sender, progress::Message message, Instant now) {
  if (const auto* request = std::get_if<SummaryRequest>(&message)) {
    if (rounds_.size() < kMaxRoundCount) handle_request(sender, *request, now);
    return;
  }
  auto& [query, summary] = std::get<SummaryResponse>(message);
  // The root's round for the whole group consists of subtrees.
  for (const bool is_subtree : {query.is_subtree, false}) {
    const auto entry = rounds_.find({query.group, query.limit, is_subtree});
    if (entry == rounds_.end() || entry->second.pending_nodes.erase(sender) == 0) continue;
    merge_summary(entry->second.summary, summary);
    if (entry->second.pending_nodes.empty()) finish_round(entry, now);
  }
}

void SummaryCollector::handle_request(Position requester, const SummaryRequest& request,
                                      Instant now) {
  const auto [entry, is_new] = rounds_.try_emplace(request.query);
  Round& round = entry->second;
  // Clock skew can make a summary appear to come from the future.
  const std::int64_t age_ms =
      std::max<std::int64_t>(host_.get_cluster_time_ms() - round.summary.sampled_at_ms, 0);
  if (is_new || (round.pending_nodes.empty() && age_ms >= request.max_age_ms)) {
    round = start_round(request, now);
    next_deadline_ = std::min(next_deadline_, round.deadline);
  }
  round.requesters.insert(requester);
  if (round.pending_nodes.empty()) finish_round(entry, now);
}

SummaryCollector::Round SummaryCollector::start_round(const SummaryRequest& request, Instant now) {
  ++round_count_;
  const std::vector<Position> nodes = host_.list_alive_nodes(request.query.group);
  const bool is_member = std::ranges::binary_search(nodes, self_);
  TreeNode node;
  if (!nodes.empty())
    node = is_member ? locate_in_tree(nodes, self_) : TreeNode{.parent = nodes.front(), .depth = 1};
  SummaryRequest forwarded = request;
  Round round;
  if (!request.query.is_subtree && node.depth != 0) {
    round.summary.sampled_at_ms = host_.get_cluster_time_ms();
    round.pending_nodes = {node.parent};
    round.deadline = now + kRootTimeout + node.depth * kTimeoutPerHop;
  } else {
    round.summary = host_.sample_workers(request.query.group);
    if (is_member) round.summary.node_checksum = self_;
    round.pending_nodes.insert_range(node.children);
    round.deadline = now + kRootTimeout - node.depth * kTimeoutPerHop;
    forwarded.query.is_subtree = true;
  }
  for (const Position peer : round.pending_nodes) host_.send_message(peer, forwarded);
  return round;
}

void SummaryCollector::finish_round(Rounds::iterator entry, Instant now) {
  auto& [query, round] = *entry;
  for (const Position node : std::exchange(round.pending_nodes, {}))
    round.summary.silent_nodes.push_back(host_.get_node_name(node));
  apply_limit(round.summary, query.limit);
  const progress::Message response = SummaryResponse{query, round.summary};
  for (const Position requester : std::exchange(round.requesters, {})) {
    if (requester == self_) {
      results_.push_back(std::get<SummaryResponse>(response));
    } else {
      host_.send_message(requester, response);
    }
  }
  round.deadline = now + kMaxCacheAge;
  next_deadline_ = std::min(next_deadline_, round.deadline);
  if (query.limit == 0) rounds_.erase(entry);  // too large to cache
}

void SummaryCollector::run_timers(Instant now) {
  if (now < next_deadline_) return;
  next_deadline_ = kNever;
  for (auto next = rounds_.begin(); next != rounds_.end();) {
    const auto entry = next++;
    if (now < entry->second.deadline) {
      next_deadline_ = std::min(next_deadline_, entry->second.deadline);
    } else if (entry->second.pending_nodes.empty()) {
      rounds_.erase(entry);
    } else {
      finish_round(entry, now);
    }
  }
}

}  // namespace rollcall::stragglers
