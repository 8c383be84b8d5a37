#include "membership/services/groups/state/lock_transitions.h"

#include <algorithm>

#include "codec/agreement/limits.h"
#include "membership/services/groups/state/map_lookup.h"

namespace rollcall::groups {
namespace {

using namespace agreement;

void grant_lock(State& state, Lock& lock) {
  lock.token = state.are_locks_enabled ? ++state.last_token : 0;
  lock.is_revoked = false;
}

}  // namespace

bool can_add_claim(const State& state, std::string_view lock) {
  return state.claims.size() < kMaxClaimCount &&
         (state.locks.size() < kMaxLockCount || state.locks.contains(lock));
}

const Lock* find_held_lock(const State& state, NodeScopedId claim) {
  const Claim* found = find_value(state.claims, claim);
  if (found == nullptr) return nullptr;
  const Lock& lock = state.locks.at(found->lock);
  return lock.token != 0 && lock.queue.begin()->second == claim ? &lock : nullptr;
}

void add_claim(State& state, NodeId node, const AddClaim& command) {
  const NodeScopedId claim{node, command.claim_id};
  if (state.claims.contains(claim) || command.lock.size() > kMaxLockNameBytes ||
      !can_add_claim(state, command.lock)) {
    return;
  }
  state.claims[claim] = {command.lock, command.owner, ++state.sequence};
  Lock& lock = state.locks[command.lock];
  lock.queue[state.sequence] = claim;
  if (lock.queue.size() == 1) grant_lock(state, lock);
}

void remove_claim(State& state, NodeScopedId claim, bool is_confirmed) {
  const auto found = state.claims.find(claim);
  if (found == state.claims.end()) return;
  const bool is_holder = find_held_lock(state, claim) != nullptr;
  Lock& lock = state.locks.at(found->second.lock);
  if (is_holder && !is_confirmed) {
    lock.is_revoked = true;
    return;
  }
  lock.queue.erase(found->second.sequence);
  if (lock.queue.empty()) {
    state.locks.erase(found->second.lock);
  } else if (is_holder) {
    grant_lock(state, lock);
  }
  state.claims.erase(found);
}

void revoke_claims(State& state, NodeId node) {
  for (const NodeScopedId claim :
       get_node_range(state.claims, node) | std::views::keys | std::ranges::to<std::vector>()) {
    remove_claim(state, claim, false);
  }
}

void expire_leases(State& state, const std::vector<std::uint64_t>& tokens) {
  std::vector<NodeScopedId> holders;
  for (const auto& [name, lock] : state.locks) {
    if (lock.is_revoked && std::ranges::contains(tokens, lock.token)) {
      holders.push_back(lock.queue.begin()->second);
    }
  }
  for (const NodeScopedId holder : holders) remove_claim(state, holder, true);
}

void enable_locks(State& state) {
  if (state.are_locks_enabled) return;
  state.are_locks_enabled = true;
  for (auto& [name, lock] : state.locks) grant_lock(state, lock);
}

}  // namespace rollcall::groups
