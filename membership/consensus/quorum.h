#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "membership/consensus/interfaces.h"

namespace rollcall::consensus {

constexpr bool is_majority(std::size_t count, std::size_t total) { return 2 * count > total; }

// Whether the voters that satisfy `predicate` are a majority; during joint consensus, of both sets.
template <typename Predicate>
bool has_quorum(const Configuration& configuration, const Predicate& predicate) {
  const auto has_majority = [&](const std::vector<Voter>& voters) {
    return is_majority(std::size_t(std::ranges::count_if(voters, predicate)), voters.size());
  };
  return has_majority(configuration.voters) &&
         (configuration.old_voters.empty() || has_majority(configuration.old_voters));
}

// The replica of each node that has granted a request.
using Votes = std::map<NodeId, ReplicaId>;
bool has_replica_quorum(const Configuration& configuration, const Votes& votes);

// The nodes of both sets, in ascending order.
std::vector<NodeId> list_voter_nodes(const Configuration& configuration);
bool has_voter(const Configuration& configuration, NodeId node);
bool has_replica(const Configuration& configuration, NodeId node, ReplicaId replica);

// Returns the lowest voters for which `is_usable` holds that form a quorum with `self`, or all of
// them if they form none. Asking only these first halves the packets of a round trip.
template <typename Predicate>
std::vector<NodeId> select_minimal_quorum(const Configuration& configuration, NodeId self,
                                          const Predicate& is_usable) {
  std::vector<NodeId> selected;
  const auto is_selected = [&](const Voter& voter) {
    return voter.node == self || std::ranges::binary_search(selected, voter.node);
  };
  for (const NodeId node : list_voter_nodes(configuration)) {
    if (node == self || !is_usable(node)) continue;
    if (2 * selected.size() + 2 > configuration.voters.size() &&
        has_quorum(configuration, is_selected)) {
      break;
    }
    selected.push_back(node);
  }
  return selected;
}

// Returns the longest odd prefix of `usable` within kMaxVoterCount, sorted. With fewer than three,
// it keeps them all, and fills up to three from `current`.
std::vector<Voter> select_voters(std::vector<Voter> usable, const std::vector<Voter>& current);

}  // namespace rollcall::consensus
