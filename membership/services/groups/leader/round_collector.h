#pragma once

#include <set>

#include "membership/services/groups/context.h"

namespace rollcall::groups {

// Collects the nodes' contributions to `agree` rounds. They are not replicated: a new leader
// receives them again, and only the decision is in the log.
class RoundCollector {
 public:
  void add_contribution(NodeId node, agreement::Contribution contribution);
  // Reconsiders every round, as after a new epoch.
  void invalidate_rounds();

  // Appends a DecideRound for each complete round.
  void decide_rounds(const State& state, std::vector<agreement::Command>& commands);
  // Appends an OpenRound for each other round that has a contribution.
  void open_rounds(const State& state, std::vector<agreement::Command>& commands) const;

 private:
  struct Round {
    std::map<NodeId, agreement::Contribution> contributions;
    // Each node with members in the round, and their highest since_epoch.
    std::map<NodeId, std::uint64_t> required;
    std::pair<std::uint64_t, std::uint64_t> required_for;  // the epoch and the round
    NodeId cursor{};                                       // earlier nodes have contributed
  };

  static void update_required(Round& round, const agreement::Group& group);
  static bool is_complete(Round& round);

  std::map<std::string, Round> rounds_;
  std::set<std::string> changed_;
};

}  // namespace rollcall::groups
