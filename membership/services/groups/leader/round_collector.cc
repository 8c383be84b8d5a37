#include "membership/services/groups/leader/round_collector.h"

#include <bit>
#include <utility>

#include "codec/agreement/limits.h"
#include "codec/agreement/operation.h"

namespace rollcall::groups {

using agreement::Command;
using agreement::Contribution;

void RoundCollector::add_contribution(NodeId node, Contribution contribution) {
  if (rounds_.size() >= agreement::kMaxGroupCount && !rounds_.contains(contribution.group)) return;
  changed_.insert(contribution.group);
  Round& round = rounds_[contribution.group];
  round.contributions[node] = std::move(contribution);
}

void RoundCollector::invalidate_rounds() { changed_.insert_range(rounds_ | std::views::keys); }

void RoundCollector::update_required(Round& round, const agreement::Group& group) {
  const std::pair key(group.epoch->number, group.round);
  if (std::exchange(round.required_for, key) == key) return;
  round.cursor = {};
  round.required.clear();
  for (const auto& member : group.epoch->members) {
    if (member->first_round > group.round) continue;
    std::uint64_t& since_epoch = round.required[member->worker.node];
    since_epoch = std::max(since_epoch, member->since_epoch);
  }
}

bool RoundCollector::is_complete(Round& round) {
  const auto is_missing = [&](const auto& required) {
    const Contribution* found = find_value(round.contributions, required.first);
    return found == nullptr || found->round != round.required_for.second ||
           found->covered_epoch < required.second;
  };
  auto missing =
      std::find_if(round.required.lower_bound(round.cursor), round.required.end(), is_missing);
  // A contribution before the cursor may have been replaced.
  if (missing == round.required.end()) missing = std::ranges::find_if(round.required, is_missing);
  if (missing == round.required.end()) return !round.required.empty();
  round.cursor = missing->first;
  return false;
}

void RoundCollector::decide_rounds(const State& state, std::vector<Command>& commands) {
  for (const std::string& name : std::exchange(changed_, {})) {
    const agreement::Group* group = find_value(state.groups, name);
    if (group == nullptr || group->epoch == nullptr) {
      rounds_.erase(name);
      continue;
    }
    Round& round = rounds_.at(name);
    update_required(round, *group);
    if (round.required.empty()) {
      rounds_.erase(name);
      continue;
    }
    if (!is_complete(round)) continue;
    agreement::DecideRound decision{name};
    for (const NodeId node : round.required | std::views::keys) {
      const Contribution& contribution = round.contributions.at(node);
      const auto operation = agreement::Operation(std::countr_zero(contribution.operation_mask));
      decision.value = decision.operation_mask == 0
                           ? contribution.value
                           : reduce_values(operation, decision.value, contribution.value);
      decision.operation_mask |= contribution.operation_mask;
    }
    commands.emplace_back(std::move(decision));
    rounds_.erase(name);
  }
}

void RoundCollector::open_rounds(const State& state, std::vector<Command>& commands) const {
  for (const auto& [name, round] : rounds_) {
    const agreement::Group& group = state.groups.at(name);
    // A worker may call before it learns that it was excluded. That call must not open the round,
    // or it would rejoin one round behind the others.
    const auto is_from_member = [&](const auto& each) {
      const auto& [node, contribution] = each;
      const std::uint64_t* since_epoch = find_value(round.required, node);
      return contribution.round == group.round && since_epoch != nullptr &&
             (contribution.covered_epoch == 0 || contribution.covered_epoch >= *since_epoch);
    };
    if (std::ranges::any_of(round.contributions, is_from_member)) {
      commands.emplace_back(agreement::OpenRound{name});
    }
  }
}

}  // namespace rollcall::groups
