#include "membership/services/groups/locks/lock_requests.h"

#include <format>

#include "codec/agreement/limits.h"
#include "membership/services/groups/local/pending_requests.h"
#include "membership/services/groups/state/lock_transitions.h"

namespace rollcall::groups {
namespace {

using local::ErrorCode;
using local::Refused;
using namespace std::chrono_literals;

constexpr std::size_t kMaxOwnerBytes = 128;
// A timeout of zero still waits this long for the log to show whether the lock has a holder.
constexpr Duration kTryLockTimeout = 5s;
// An ended claim is kept this long for an AddClaim that is still in transit.
constexpr Duration kEndedClaimLifetime = 1s;

Refused make_lease_error(std::string_view cause) {
  return {ErrorCode::kLeaseLost, std::format("the lease has ended: {}", cause)};
}

}  // namespace

std::optional<Refused> LockRequests::check_request(const local::AcquireLock& request) const {
  if (auto error = check_name("lock's", request.name, agreement::kMaxLockNameBytes)) return error;
  if (auto error = check_name("owner's", request.owner, kMaxOwnerBytes)) return error;
  const Claim* known = find_value(claims_, request.claim_id);
  const agreement::Claim* logged =
      find_value(context_.state.get().claims, make_id(request.claim_id));
  if (request.claim_id == 0 || (logged != nullptr && logged->lock != request.name) ||
      (known != nullptr && known->phase != Phase::kReleased &&
       known->request.name != request.name)) {
    return Refused{ErrorCode::kInvalid, "the claim's id is zero or in use; give a random one"};
  }
  if (known != nullptr && (known->phase == Phase::kReleased ||
                           (known->phase == Phase::kAbandoned && known->request.token != 0))) {
    return make_lease_error("it expired or was released");
  }
  const auto is_active = [](const auto& each) { return each.second.phase == Phase::kActive; };
  if (known == nullptr && claims_.size() >= agreement::kMaxNodeClaimCount &&
      std::size_t(std::ranges::count_if(claims_, is_active)) >= agreement::kMaxNodeClaimCount) {
    return Refused{ErrorCode::kBusy,
                   std::format("too many lock holders and waiters; the limit is {} "
                               "on a node",
                               agreement::kMaxNodeClaimCount)};
  }
  return std::nullopt;
}

void LockRequests::handle_request(RequestKey key, const local::AcquireLock& request, Instant now) {
  std::optional<Refused> error = check_request(request);
  if (!error) error = check_cluster(context_, now);
  if (error) return context_.host.send_response(key, *error);
  Claim& claim = claims_[request.claim_id];
  const std::uint64_t token = std::max(claim.request.token, request.token);
  claim = {request, key};
  claim.request.token = token;
  if (token != 0) {
    claim.deadline = now + context_.settings.lease;
    renewer_.request_renewal(now);
  } else {
    claim.deadline =
        request.timeout == 0ms ? now + kTryLockTimeout : make_deadline(request.timeout, now);
  }
  context_.host.unwatch_process(request.claim_id);
  if (!request.covers_process_tree) context_.host.watch_process(request.claim_id);
}

void LockRequests::handle_request(RequestKey key, const local::ReleaseLock& request, Instant now) {
  release_claim(request.claim_id, now);
  context_.host.send_response(key, local::Done{});
}

void LockRequests::release_claim(std::uint64_t claim_id, Instant now) {
  if (!claims_.contains(claim_id) && !context_.state.get().claims.contains(make_id(claim_id)))
    return;
  end_claim(claims_[claim_id], Phase::kReleased, make_lease_error("the lock was released"), now);
  context_.host.unwatch_process(claim_id);
}

void LockRequests::end_claim(Claim& claim, Phase phase, const Refused& error, Instant now) {
  if (const auto key = std::exchange(claim.key, std::nullopt))
    context_.host.send_response(*key, error);
  claim.phase = phase;
  claim.deadline = now + kEndedClaimLifetime;
}

// A holder may reconnect until its lease expires.
void LockRequests::remove_client(std::uint64_t client) {
  for (auto& [claim_id, claim] : claims_) {
    if (!claim.key || claim.key->client != client) continue;
    claim.key.reset();
    if (claim.request.token == 0) claim.deadline = {};
  }
}

void LockRequests::handle_renewal_reply(NodeId voter, const agreement::RenewalReply& reply,
                                        Instant now) {
  const std::optional<LeaseRenewer::Renewal> renewal = renewer_.handle_reply(voter, reply);
  if (!renewal || now >= renewal->expiry) return;
  for (auto& [claim_id, claim] : claims_) {
    const agreement::Lock* lock = find_held_lock(context_.state.get(), make_id(claim_id));
    if (!claim.key || lock == nullptr || lock->is_revoked ||
        !renewal->tokens.contains(lock->token) || check_claim(claim, now)) {
      continue;
    }
    claim.request.token = lock->token;
    claim.deadline = renewal->expiry;
    context_.host.send_response(*claim.key,
                                local::Lease{lock->token, renewal->boot_expiry.count()});
  }
}

// Returns the error that ends an active claim.
std::optional<Refused> LockRequests::check_claim(const Claim& claim, Instant now) const {
  const State& state = context_.state.get();
  const local::AcquireLock& request = claim.request;
  const agreement::Lock* lock = find_held_lock(state, make_id(request.claim_id));
  if (request.token != 0) {
    if (now >= claim.deadline)
      return make_lease_error("no quorum of the voters renewed it in time");
    const bool is_valid = lock != nullptr && lock->token == request.token && !lock->is_revoked;
    if (is_valid || state.last_token < request.token) return std::nullopt;
    return make_lease_error("it was revoked, since the cluster held this node to have failed");
  }
  if (auto error = check_cluster(context_, now)) return error;
  const bool is_queued = state.claims.contains(make_id(request.claim_id));
  if (!is_queued && !can_add_claim(state, request.name)) {
    return Refused{ErrorCode::kBusy,
                   std::format("too many locks or waiters; the limits are {} and {} in the cluster",
                               agreement::kMaxLockCount, agreement::kMaxClaimCount)};
  }
  const bool is_try_refused = request.timeout == 0ms && ((is_queued && lock == nullptr) ||
                                                         context_.replica.get_availability() ==
                                                             consensus::Availability::kBlocked);
  if (now < claim.deadline && !is_try_refused) return std::nullopt;
  return make_timeout_error(context_, "the lock; 'rollcall locks' shows its holder");
}

void LockRequests::collect_commands(PendingChanges& changes, Instant now) {
  const State& state = context_.state.get();
  std::set<std::uint64_t> tokens;
  for (auto each = claims_.begin(); each != claims_.end();) {
    auto& [claim_id, claim] = *each;
    const bool is_queued = state.claims.contains(make_id(claim_id));
    if (claim.phase == Phase::kActive) {
      if (const auto error = check_claim(claim, now))
        end_claim(claim, Phase::kAbandoned, *error, now);
    }
    if (claim.phase == Phase::kActive) {
      const agreement::Lock* lock = find_held_lock(state, make_id(claim_id));
      if (lock != nullptr && !lock->is_revoked && claim.key) tokens.insert(lock->token);
      if (!is_queued && claim.request.token == 0) {
        const std::string node = context_.view.get_node_name(context_.settings.self);
        changes.commands.insert(
            agreement::AddClaim{claim_id, claim.request.name, node + "/" + claim.request.owner});
      }
    } else if (is_queued) {
      claim.deadline = now + kEndedClaimLifetime;
    } else if (now >= claim.deadline) {
      context_.host.unwatch_process(claim_id);
      each = claims_.erase(each);
      continue;
    }
    ++each;
  }
  renewer_.set_tokens(std::move(tokens), now);

  resume_deadline_ = kNever;
  for (const auto& [id, logged] : get_node_range(state.claims, context_.settings.self)) {
    const Claim* claim = find_value(claims_, id.id);
    if (claim == nullptr && now < context_.started_at + context_.settings.lease) {
      resume_deadline_ = context_.started_at + context_.settings.lease;
    } else if (claim != nullptr && claim->phase == Phase::kReleased) {
      changes.commands.insert(agreement::RemoveClaim{id.id, true});
    } else if (claim == nullptr || claim->phase == Phase::kAbandoned) {
      const agreement::Lock* lock = find_held_lock(state, id);
      if (lock == nullptr || !lock->is_revoked)
        changes.commands.insert(agreement::RemoveClaim{id.id});
    }
  }
}

Instant LockRequests::get_next_deadline() const {
  Instant deadline = resume_deadline_;
  for (const auto& [claim_id, claim] : claims_) deadline = std::min(deadline, claim.deadline);
  return deadline;
}

}  // namespace rollcall::groups
