#include "membership/consensus/quorum.h"

#include "codec/agreement/limits.h"

namespace rollcall::consensus {
namespace {

constexpr std::size_t kMinVoterCount = 3;

const Voter* find_voter(const std::vector<Voter>& voters, NodeId node) {
  const auto found = std::ranges::lower_bound(voters, node, {}, &Voter::node);
  return found != voters.end() && found->node == node ? &*found : nullptr;
}

}  // namespace

bool has_replica_quorum(const Configuration& configuration, const Votes& votes) {
  return has_quorum(configuration, [&](const Voter& voter) {
    const auto vote = votes.find(voter.node);
    return vote != votes.end() && vote->second == voter.replica;
  });
}

std::vector<NodeId> list_voter_nodes(const Configuration& configuration) {
  std::vector<NodeId> nodes;
  nodes.reserve(configuration.voters.size());
  for (const Voter& voter : configuration.voters) nodes.push_back(voter.node);
  for (const Voter& voter : configuration.old_voters) {
    if (find_voter(configuration.voters, voter.node) == nullptr) nodes.push_back(voter.node);
  }
  std::ranges::sort(nodes);
  return nodes;
}

bool has_voter(const Configuration& configuration, NodeId node) {
  return find_voter(configuration.voters, node) || find_voter(configuration.old_voters, node);
}

bool has_replica(const Configuration& configuration, NodeId node, ReplicaId replica) {
  const auto is_match = [&](const Voter* voter) { return voter && voter->replica == replica; };
  return is_match(find_voter(configuration.voters, node)) ||
         is_match(find_voter(configuration.old_voters, node));
}

std::vector<Voter> select_voters(std::vector<Voter> usable, const std::vector<Voter>& current) {
  if (usable.size() >= kMinVoterCount) {
    usable.resize(std::min(agreement::kMaxVoterCount, (usable.size() - 1) | 1));
  }
  for (const Voter& voter : current) {
    if (usable.size() < kMinVoterCount &&
        !std::ranges::contains(usable, voter.node, &Voter::node)) {
      usable.push_back(voter);
    }
  }
  std::ranges::sort(usable, {}, &Voter::node);
  return usable;
}

}  // namespace rollcall::consensus
