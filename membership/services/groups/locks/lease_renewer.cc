#include "membership/services/groups/locks/lease_renewer.h"

#include <utility>

#include "membership/consensus/quorum.h"

namespace rollcall::groups {
namespace {

using consensus::Delivery;

constexpr Duration kRetryDelay = std::chrono::milliseconds(10);

}  // namespace

void LeaseRenewer::set_tokens(std::set<std::uint64_t> tokens, Instant now) {
  if (!std::ranges::includes(tokens_, tokens)) renew_at_ = now;
  tokens_ = std::move(tokens);
  if (!tokens_.empty()) return;
  attempt_.reset();
  renew_at_ = kNever;
}

void LeaseRenewer::start_attempt(Instant now) {
  const agreement::Configuration& configuration = context_.get_configuration();
  const std::chrono::milliseconds lease = context_.get_lease();
  renew_at_ = now + Duration(lease) / 3;
  attempt_ = {.request = {++query_counter_,
                          configuration.position,
                          std::uint32_t(lease.count()),
                          false,
                          {tokens_.begin(), tokens_.end()}},
              .renewal = {tokens_, context_.host.read_boot_clock() + lease, now + lease},
              .retry_at = now + kRetryDelay,
              .timeout_at = now + Duration(lease) / 2};
  const NodeId self = context_.settings.self;
  const bool is_voter =
      consensus::has_replica(configuration, self, context_.replica.get_log().get_replica());
  std::vector<NodeId> voters = consensus::select_minimal_quorum(
      configuration, is_voter ? self : NodeId{},
      [&](NodeId node) { return node != self && context_.view.get_node_status(node).is_alive(); });
  if (is_voter) voters.push_back(self);
  for (const NodeId voter : voters) {
    context_.transport.send_message(voter, attempt_->request, Delivery::kBestEffort);
  }
}

void LeaseRenewer::run_timers(Instant now) {
  const agreement::Configuration& configuration = context_.get_configuration();
  if (attempt_
          ? now >= attempt_->timeout_at || attempt_->request.configuration != configuration.position
          : now >= renew_at_) {
    start_attempt(now);
  }
  if (!attempt_ || now < attempt_->retry_at) return;
  // Repeated, because a voter or this node may be restarting.
  attempt_->retry_at = now + Duration(context_.get_lease()) / 16;
  attempt_->request.is_retry = true;
  for (const NodeId voter : consensus::list_voter_nodes(configuration)) {
    if (!attempt_->replies.contains(voter) && context_.view.get_node_status(voter).is_live()) {
      context_.transport.send_message(voter, attempt_->request, Delivery::kReliable);
    }
  }
}

std::optional<LeaseRenewer::Renewal> LeaseRenewer::handle_reply(
    NodeId voter, const agreement::RenewalReply& reply) {
  const agreement::Configuration& configuration = context_.get_configuration();
  if (!attempt_ || reply.query_id != attempt_->request.query_id ||
      attempt_->request.configuration != configuration.position) {
    return std::nullopt;
  }
  for (const std::uint64_t token : reply.revoked_tokens) attempt_->renewal.tokens.erase(token);
  attempt_->replies[voter] = reply.replica;
  if (!consensus::has_replica_quorum(configuration, attempt_->replies)) return std::nullopt;
  return std::exchange(attempt_, std::nullopt)->renewal;
}

Instant LeaseRenewer::get_next_deadline() const {
  return attempt_ ? std::min(attempt_->retry_at, attempt_->timeout_at) : renew_at_;
}

}  // namespace rollcall::groups
