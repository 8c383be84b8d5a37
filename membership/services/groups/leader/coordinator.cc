#include "membership/services/groups/leader/coordinator.h"

#include <utility>

#include "codec/agreement/limits.h"
#include "membership/services/groups/state/lock_transitions.h"

namespace rollcall::groups {
namespace {

using namespace agreement;
using namespace std::chrono_literals;

constexpr Duration kJoinBatchDelay = 5ms;
constexpr Duration kVerdictBatchWindow = 100ms;
constexpr std::size_t kMaxEntryCommandCount = 8192;
// A node repeats a proposal that was dropped.
constexpr std::size_t kMaxQueuedCommandCount = kMaxParticipantCount;

bool has_active_workers(const State& state, NodeId node) {
  return std::ranges::any_of(get_node_range(state.participants, node),
                             [](const auto& each) { return each.second.role != Role::kExcluded; });
}

bool has_active_claims(const State& state, NodeId node) {
  return std::ranges::any_of(get_node_range(state.claims, node), [&](const auto& each) {
    const Lock* lock = find_held_lock(state, each.first);
    return lock == nullptr || !lock->is_revoked;
  });
}

bool is_urgent(const NodeCommand& command) {
  return !std::holds_alternative<JoinGroup>(command) &&
         !std::holds_alternative<CreateGroup>(command);
}

}  // namespace

Coordinator::Coordinator(const Context& context, std::uint64_t& query_counter, Instant now)
    : context_(context),
      term_(context.replica.get_log().get_term()),
      elected_at_(now),
      exclusions_(context,
                  {[context](NodeId node) { return has_active_workers(context.state.get(), node); },
                   [](const consensus::NodeStatus& status) { return status.stall_after; },
                   kVerdictBatchWindow},
                  query_counter),
      revocations_(context,
                   {[context](NodeId node) { return has_active_claims(context.state.get(), node); },
                    [context](const consensus::NodeStatus&) { return context.get_max_lease(); }},
                   query_counter),
      lease_expirer_(context, query_counter) {}

void Coordinator::handle_proposal(NodeId node, Proposal proposal, Instant now) {
  ProposalId& last_id = last_proposals_[node];
  if (proposal.term != term_ || proposal.id <= last_id) return;
  last_id = proposal.id;
  for (Contribution& contribution : proposal.contributions) {
    rounds_.add_contribution(node, std::move(contribution));
  }
  const std::vector<NodeCommand>& commands = proposal.commands.commands;
  if (commands.empty() || queued_command_count_ + commands.size() > kMaxQueuedCommandCount) return;
  flush_at_ =
      std::min(flush_at_, std::ranges::any_of(commands, is_urgent) ? now : now + kJoinBatchDelay);
  queued_command_count_ += commands.size();
  proposal.commands.node = node;
  queue_.push_back(std::move(proposal.commands));
}

void Coordinator::handle_verdict_reply(NodeId voter, const VerdictReply& reply) {
  exclusions_.handle_reply(voter, reply);
  revocations_.handle_reply(voter, reply);
}

void Coordinator::on_node_changed(NodeId node, Instant now) {
  exclusions_.update_node(node, now);
  revocations_.update_node(node, now);
}

void Coordinator::refresh_state(Instant now) {
  const State& state = context_.state.get();
  if (state_version_ == 0) {
    std::set<NodeId> nodes;
    for (const auto& [worker, participant] : state.participants)
      nodes.insert(nodes.end(), worker.node);
    for (const auto& [id, claim] : state.claims) nodes.insert(id.node);
    proposers_.assign_range(nodes);
  }
  state_version_ = context_.state.get_version();
  for (const NodeId node : std::exchange(proposers_, {})) on_node_changed(node, now);
  rounds_.invalidate_rounds();
  lease_expirer_.on_state_changed();
  group_former_.on_state_changed(now);
}

void Coordinator::take_proposals(std::vector<Command>& commands) {
  for (std::size_t count = 0; !queue_.empty() && count < kMaxEntryCommandCount;
       queue_.pop_front()) {
    count += queue_.front().commands.size();
    queued_command_count_ -= queue_.front().commands.size();
    proposers_.push_back(queue_.front().node);
    commands.emplace_back(std::move(queue_.front()));
  }
  if (queue_.empty()) flush_at_ = kNever;
}

std::vector<Command> Coordinator::compose_entry(Instant verdicts_from, Instant now) {
  const State& state = context_.state.get();
  if (state_version_ != context_.state.get_version()) refresh_state(now);
  std::vector<Command> commands;
  rounds_.decide_rounds(state, commands);

  std::vector<NodeId> excluded = exclusions_.collect_nodes(verdicts_from, now);
  if (now >= flush_at_ || !excluded.empty()) {
    rounds_.open_rounds(state, commands);
    take_proposals(commands);
  }
  if (!excluded.empty()) commands.emplace_back(ExcludeNodes{std::move(excluded)});
  group_former_.form_groups(commands, now);

  if (auto nodes = revocations_.collect_nodes(verdicts_from, now); !nodes.empty()) {
    commands.emplace_back(RevokeClaims{std::move(nodes)});
  }
  if (auto tokens = lease_expirer_.collect_tokens(now); !tokens.empty()) {
    commands.emplace_back(ExpireLeases{std::move(tokens)});
  }
  if (!state.are_locks_enabled && now >= elected_at_ + add_lease_margin(context_.get_max_lease())) {
    commands.emplace_back(EnableLocks{});
  }
  return commands;
}

Instant Coordinator::get_next_deadline() const {
  const Instant enable_at = context_.state.get().are_locks_enabled
                                ? kNever
                                : elected_at_ + add_lease_margin(context_.get_max_lease());
  return std::min({flush_at_, group_former_.get_next_deadline(), enable_at,
                   exclusions_.get_next_deadline(), revocations_.get_next_deadline(),
                   lease_expirer_.get_next_deadline()});
}

}  // namespace rollcall::groups
