#include "membership/services/groups/locks/lease_voter.h"

#include <utility>

#include "codec/agreement/limits.h"

namespace rollcall::groups {

// A voter that has promised a later generation takes no part in this one.
bool LeaseVoter::has_ballot(agreement::Ballot ballot) const {
  const consensus::LogStore& log = context_.replica.get_log();
  return log.get_ballot() == ballot && log.get_term().ballot == ballot;
}

// A token above the last applied one is not revoked: the holder has applied more than this voter.
bool LeaseVoter::is_revoked(std::uint64_t token) {
  const State& state = context_.state.get();
  if (std::exchange(state_version_, context_.state.get_version()) != context_.state.get_version()) {
    valid_tokens_.clear();
    std::set<std::uint64_t> held_tokens;
    for (const auto& [name, lock] : state.locks) {
      held_tokens.insert(lock.token);
      if (!lock.is_revoked) valid_tokens_.insert(lock.token);
    }
    // The lease of a token whose lock has passed on has ended.
    std::erase_if(expiries_, [&](const auto& each) {
      return each.first <= state.last_token && !held_tokens.contains(each.first);
    });
  }
  return token <= state.last_token && !valid_tokens_.contains(token);
}

void LeaseVoter::handle_renewal(NodeId holder, const agreement::RenewalRequest& request) {
  const consensus::LogStore& log = context_.replica.get_log();
  // Once a later configuration is committed, a quorum of this one refuses.
  if (!has_ballot(request.configuration.term.ballot) ||
      log.get_configuration().position > request.configuration) {
    return;
  }
  // A new reading: on the holder's own node, the loop's time is older than the lease's start.
  const Duration expiry = context_.host.read_boot_clock() +
                          add_lease_margin(std::chrono::milliseconds(request.lease_ms));
  agreement::RenewalReply reply{request.query_id, log.get_replica()};
  for (const std::uint64_t token : request.tokens) {
    if (is_revoked(token)) {
      reply.revoked_tokens.push_back(token);
      continue;
    }
    const bool has_capacity = expiries_.size() < 2 * agreement::kMaxLockCount;
    Duration& stored = has_capacity ? expiries_[token] : overflow_expiry_;
    stored = std::max(stored, expiry);
  }
  context_.transport.send_message(
      holder, std::move(reply),
      request.is_retry ? consensus::Delivery::kReliable : consensus::Delivery::kBestEffort);
}

void LeaseVoter::handle_expiry_query(NodeId leader, const agreement::ExpiryQuery& query,
                                     Instant now) {
  if (!has_ballot(query.ballot)) return;
  const Duration boot_time = context_.host.read_boot_clock();
  const Instant restart_expiry = context_.started_at + add_lease_margin(context_.get_max_lease());
  Duration expiry = std::max({boot_time, overflow_expiry_, boot_time + (restart_expiry - now)});
  for (const std::uint64_t token : query.tokens) {
    if (!is_revoked(token)) return;
    if (const Duration* stored = find_value(expiries_, token)) expiry = std::max(expiry, *stored);
  }
  const auto remaining = std::chrono::ceil<std::chrono::milliseconds>(expiry - boot_time);
  context_.transport.send_message(
      leader,
      agreement::ExpiryReply{query.query_id, context_.replica.get_log().get_replica(),
                             std::uint32_t(remaining.count())},
      consensus::Delivery::kReliable);
}

}  // namespace rollcall::groups
