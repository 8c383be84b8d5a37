#include "membership/services/groups/leader/lease_expirer.h"

#include "membership/consensus/quorum.h"

namespace rollcall::groups {

void LeaseExpirer::on_state_changed() {
  std::map<std::uint64_t, Instant> expiries;
  for (const auto& [name, lock] : context_.state.get().locks) {
    if (!lock.is_revoked) continue;
    const Instant* known = find_value(expiries_, lock.token);
    expiries[lock.token] = known != nullptr ? *known : kNever;
  }
  expiries_ = std::move(expiries);
}

void LeaseExpirer::handle_reply(NodeId voter, const agreement::ExpiryReply& reply,
                                Instant configured_at, Instant now) {
  const agreement::Configuration& configuration = context_.get_configuration();
  if (!query_ || reply.query_id != query_->message.query_id ||
      query_->configuration != configuration.position ||
      !consensus::has_replica(configuration, voter, reply.replica)) {
    return;
  }
  const Duration remaining = std::chrono::milliseconds(reply.remaining_ms);
  query_->replies[voter] = reply.replica;
  query_->expiry = std::max({query_->expiry, now + remaining + remaining / 500,
                             configured_at + add_lease_margin(context_.get_max_lease())});
  if (!consensus::has_replica_quorum(configuration, query_->replies)) return;
  for (const std::uint64_t token : query_->message.tokens) {
    if (Instant* expiry = find_value(expiries_, token)) *expiry = query_->expiry;
  }
  query_.reset();
}

std::vector<std::uint64_t> LeaseExpirer::collect_tokens(Instant now) {
  std::vector<std::uint64_t> expired;
  std::vector<std::uint64_t> unknown;
  for (const auto& [token, expiry] : expiries_) {
    if (expiry == kNever) unknown.push_back(token);
    if (expiry <= now) expired.push_back(token);
  }
  const agreement::Configuration& configuration = context_.get_configuration();
  if (unknown.empty() || (query_ && query_->configuration != configuration.position))
    query_.reset();
  if (!query_ && !unknown.empty()) {
    query_ = {{++query_counter_, configuration.position.term.ballot, std::move(unknown)},
              configuration.position};
    retry_timer_.reset(now);
  }
  if (query_ && retry_timer_.is_due(now)) {
    retry_timer_.arm(now);
    for (const NodeId voter : consensus::list_voter_nodes(configuration)) {
      if (!query_->replies.contains(voter) && context_.view.get_node_status(voter).is_live()) {
        context_.transport.send_message(voter, query_->message, consensus::Delivery::kReliable);
      }
    }
  }
  return expired;
}

Instant LeaseExpirer::get_next_deadline() const {
  Instant deadline = query_ ? retry_timer_.get_deadline() : kNever;
  for (const auto& [token, expiry] : expiries_) deadline = std::min(deadline, expiry);
  return deadline;
}

}  // namespace rollcall::groups
