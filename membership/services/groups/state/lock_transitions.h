#pragma once

#include "codec/agreement/state.h"

// Applies the lock commands. A lock passes on only when its holder confirms the release, or when
// its token has been revoked and the leader has seen the lease expire.
namespace rollcall::groups {

bool can_add_claim(const agreement::State& state, std::string_view lock);
// Returns the lock if `claim` holds it, revoked or not.
const agreement::Lock* find_held_lock(const agreement::State& state, agreement::NodeScopedId claim);

void add_claim(agreement::State& state, agreement::NodeId node, const agreement::AddClaim& command);
void remove_claim(agreement::State& state, agreement::NodeScopedId claim, bool is_confirmed);
void revoke_claims(agreement::State& state, agreement::NodeId node);
void expire_leases(agreement::State& state, const std::vector<std::uint64_t>& tokens);
void enable_locks(agreement::State& state);

}  // namespace rollcall::groups
