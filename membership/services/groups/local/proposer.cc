#include "membership/services/groups/local/proposer.h"

#include <algorithm>
#include <utility>

namespace rollcall::groups {

bool Proposer::can_propose() const {
  const consensus::LogStore& log = context_.replica.get_log();
  return log.is_established() && log.get_commit().term == log.get_term() &&
         context_.replica.get_leader() != NodeId{};
}

bool Proposer::send_difference(const PendingChanges& sent) {
  agreement::Proposal proposal{.term = *sent_term_};
  std::vector<agreement::NodeCommand>& commands = proposal.commands.commands;
  std::ranges::set_difference(pending_.commands, sent.commands, std::back_inserter(commands));
  std::ranges::set_difference(pending_.contributions, sent.contributions,
                              std::back_inserter(proposal.contributions));
  if (commands.empty() && proposal.contributions.empty()) return false;
  if (std::ranges::any_of(commands, [](const auto& command) {
        return std::holds_alternative<agreement::JoinGroup>(command);
      })) {
    proposal.commands.name = context_.view.get_node_name(context_.settings.self);
    proposal.commands.address = context_.host.get_own_address();
  }
  ++id_.sequence;
  proposal.id = id_;
  context_.transport.send_message(context_.replica.get_leader(), std::move(proposal),
                                  consensus::Delivery::kReliable);
  return true;
}

void Proposer::propose_changes(PendingChanges changes, Instant now) {
  const PendingChanges sent = std::exchange(pending_, std::move(changes));
  if (!can_propose() || sent_term_ != context_.replica.get_log().get_term()) {
    sent_term_.reset();
  } else if (pending_.commands.empty() && pending_.contributions.empty()) {
    retry_timer_.reset();
  } else if (send_difference(sent)) {
    // New changes must not postpone the retry of earlier ones for ever.
    const Instant previous = retry_timer_.get_deadline();
    retry_timer_.reset();
    retry_timer_.arm(now);
    if (previous < retry_timer_.get_deadline()) retry_timer_.reset(previous);
  }
}

bool Proposer::run_timers(Instant now) {
  if (!can_propose()) {
    sent_term_.reset();
    retry_timer_.reset();
    return false;
  }
  const agreement::Term term = context_.replica.get_log().get_term();
  const bool is_new_leader = std::exchange(sent_term_, term) != term;
  if (!is_new_leader && !retry_timer_.is_due(now)) return false;
  const bool has_sent = send_difference({});
  if (is_new_leader || !has_sent) retry_timer_.reset();
  if (has_sent) retry_timer_.arm(now);
  return has_sent && !is_new_leader;
}

}  // namespace rollcall::groups
