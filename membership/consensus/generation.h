#pragma once

#include <set>

#include "membership/consensus/quorum.h"

// The rules for starting a generation. Such an election counts nodes, not replicas, and compares
// only what is on stable storage, so it works after reboots.
namespace rollcall::consensus {

// Whether a majority of the expected hosts must take part: `recorded` may have committed nothing.
inline bool needs_expected_hosts(const Configuration& recorded) {
  return recorded.voters.empty() || recorded.is_bootstrap;
}

// Whether `votes` exclude any other log. `forgotten` nodes are known to be off.
bool has_generation_quorum(const Configuration& recorded, const std::set<NodeId>& forgotten,
                           const Votes& votes, const Settings& settings, const ClusterView& view);

// Returns a ballot above `current`.
Ballot make_next_ballot(Ballot current, bool is_forced, ReplicaId replica);

// Returns the first configuration of the generation that follows `recorded`.
Configuration make_initial_configuration(const Configuration& recorded,
                                         const std::set<NodeId>& forgotten, const Votes& votes,
                                         Term term, const Settings& settings,
                                         const ClusterView& view);

}  // namespace rollcall::consensus
