#include "membership/consensus/generation.h"

#include <utility>

#include "codec/agreement/limits.h"

namespace rollcall::consensus {
namespace {

constexpr unsigned kBallotRandomBits = 16;
// Forgotten nodes may have started generations that no survivor has heard of, so a forced one
// skips this many numbers.
constexpr std::uint32_t kForcedStep = 64;

Configuration remove_forgotten(Configuration configuration, const std::set<NodeId>& forgotten) {
  const auto is_forgotten = [&](const Voter& voter) { return forgotten.contains(voter.node); };
  std::erase_if(configuration.voters, is_forgotten);
  std::erase_if(configuration.old_voters, is_forgotten);
  if (configuration.voters.empty()) std::swap(configuration.voters, configuration.old_voters);
  return configuration;
}

}  // namespace

bool has_generation_quorum(const Configuration& recorded, const std::set<NodeId>& forgotten,
                           const Votes& votes, const Settings& settings, const ClusterView& view) {
  const Configuration remaining = remove_forgotten(recorded, forgotten);
  const auto has_voted = [&](const Voter& voter) { return votes.contains(voter.node); };
  if (!remaining.voters.empty() && !has_quorum(remaining, has_voted)) return false;
  if (!needs_expected_hosts(recorded)) return true;
  const auto expected_count = std::ranges::count_if(
      votes, [&](const auto& vote) { return view.is_expected_host(vote.first); });
  return settings.expected_count != 0 &&
         is_majority(std::size_t(expected_count), settings.expected_count);
}

Ballot make_next_ballot(Ballot current, bool is_forced, ReplicaId replica) {
  const std::uint64_t counter =
      (std::uint64_t(current) >> kBallotRandomBits) + (is_forced ? kForcedStep : 1);
  return Ballot(counter << kBallotRandomBits | std::uint64_t(replica) >> (64 - kBallotRandomBits));
}

Configuration make_initial_configuration(const Configuration& recorded,
                                         const std::set<NodeId>& forgotten, const Votes& votes,
                                         Term term, const Settings& settings,
                                         const ClusterView& view) {
  // The same nodes stay voters, so that every later generation's quorum intersects this one's.
  Configuration next = remove_forgotten(recorded, forgotten);
  next.position = {term, agreement::kInitialIndex};
  next.max_lease_ms = std::max(next.max_lease_ms, std::uint32_t(settings.lease.count()));
  if (next.cluster_id == 0) next.cluster_id = settings.entropy | 1;
  next.is_bootstrap = needs_expected_hosts(recorded);
  if (!next.is_bootstrap) next.generation += forgotten.empty() ? 1 : kForcedStep;
  for (std::vector<Voter>* voters : {&next.voters, &next.old_voters}) {
    for (Voter& voter : *voters) {
      const auto vote = votes.find(voter.node);
      voter.replica = vote != votes.end() ? vote->second : ReplicaId{};
    }
  }
  if (!next.voters.empty()) return next;

  std::vector<Voter> usable{
      {settings.self, votes.at(settings.self), view.get_node_name(settings.self)}};
  for (const auto& [node, replica] : votes) {
    if (node == settings.self || usable.size() == agreement::kMaxVoterCount) continue;
    usable.push_back({node, replica, view.get_node_name(node)});
  }
  next.voters = select_voters(std::move(usable), {});
  return next;
}

}  // namespace rollcall::consensus
