#include "membership/services/groups/state/group_transitions.h"

#include <algorithm>

#include "codec/agreement/limits.h"
#include "membership/services/groups/state/map_lookup.h"
#include "membership/services/groups/state/rank_assignment.h"

namespace rollcall::groups {
namespace {

using namespace agreement;

bool is_empty(const Group& group) {
  return group.applicants.empty() && (group.epoch == nullptr || group.epoch->members.empty());
}

bool is_excluded(const std::pair<const NodeScopedId, Participant>& each) {
  return each.second.role == Role::kExcluded;
}

}  // namespace

bool can_create_group(const State& state, std::string_view name) {
  return state.groups.size() < kMaxGroupCount || state.groups.contains(name) ||
         std::ranges::any_of(state.groups | std::views::values, is_empty);
}

bool can_add_participant(const State& state) {
  return state.participants.size() < kMaxParticipantCount ||
         std::ranges::any_of(state.participants, is_excluded);
}

std::optional<std::size_t> find_member_index(const Epoch& epoch, std::uint32_t rank) {
  const auto found = std::ranges::lower_bound(epoch.members, rank, {},
                                              [](const auto& member) { return member->rank; });
  if (found == epoch.members.end() || (*found)->rank != rank) return std::nullopt;
  return found - epoch.members.begin();
}

Group* GroupTransitions::find_group(const std::string& name) {
  return find_value(state_.groups, name);
}

Group* GroupTransitions::create_group(const std::string& name) {
  if (name.size() > kMaxGroupNameBytes || !can_create_group(state_, name)) return nullptr;
  if (state_.groups.size() >= kMaxGroupCount && !state_.groups.contains(name)) {
    const auto evicted = std::ranges::min_element(state_.groups, {}, [](const auto& each) {
      return std::pair(!is_empty(each.second), each.second.last_use);
    });
    // If that name is used again, its numbers still rise.
    if (const auto& epoch = evicted->second.epoch) {
      state_.epoch_floor = std::max({state_.epoch_floor, epoch->number, evicted->second.round});
    }
    std::erase_if(state_.participants,
                  [&](const auto& each) { return each.second.group == evicted->first; });
    changed_.erase(evicted->first);
    state_.groups.erase(evicted);
  }
  Group& group =
      state_.groups.try_emplace(name, Group{.round = state_.epoch_floor + 1}).first->second;
  group.last_use = ++state_.sequence;
  return &group;
}

void GroupTransitions::update_sizes(Group& group, const JoinGroup& join) {
  const std::size_t member_count = group.epoch ? group.epoch->members.size() : 0;
  if (group.applicants.empty() && member_count == changed_[join.group].size()) {
    // A new worker starts another run under the same name, which forms anew.
    const bool is_same_run = (join.rejoin_count != 0 || join.kind == JoinKind::kExcluded) &&
                             (join.group_size == 0 || join.group_size == group.size);
    group.min_size = group.conflicting_size = 0;
    if (!group.is_formed || !is_same_run) {
      group.is_formed = false;
      group.size = group.rank_limit = 0;
    }
  }
  if (group.is_formed || join.group_size == 0) return;
  if (group.size == 0) group.size = join.group_size;
  if (group.size != join.group_size) group.conflicting_size = join.group_size;
}

void GroupTransitions::join_group(const NodeCommands& origin, const JoinGroup& join) {
  if (join.group_size > kMaxGroupSize || (join.rank != kNoRank && join.rank >= kMaxGroupSize))
    return;
  const NodeScopedId worker{origin.node, join.instance};
  const Participant* previous = find_value(state_.participants, worker);
  if (previous != nullptr && previous->group != join.group) return;
  if (previous == nullptr && !can_add_participant(state_)) return;
  const bool is_new = previous == nullptr || (previous->role == Role::kExcluded &&
                                              join.rejoin_count > previous->rejoin_count);
  Group* group = create_group(join.group);
  if (group == nullptr) return;
  changed_[join.group];
  if (is_new) update_sizes(*group, join);
  if (join.group_size == 0 || group->size == 0 || join.group_size == group->size) {
    group->min_size = std::max(group->min_size, join.min_size);
  }
  if (!is_new) return;

  if (state_.participants.size() >= kMaxParticipantCount) {
    std::erase_if(state_.participants, is_excluded);
  }
  Participant& participant = state_.participants[worker];
  participant = {join.group, Role::kApplicant, join.rejoin_count, join.rank, ++state_.sequence};
  if (join.kind == JoinKind::kExcluded) {
    // The group ran in an earlier generation, so no rank is still to be launched.
    participant.role = Role::kExcluded;
    return form_group(join.group);
  }
  group->applicants[participant.sequence] = {
      {worker, join.name, origin.name, origin.address, join.rank},
      join.group_size,
      join.kind == JoinKind::kSpare};
}

void GroupTransitions::detach_participant(const Participant& participant) {
  if (participant.role == Role::kMember) {
    changed_[participant.group].insert(participant.rank);
  } else if (participant.role == Role::kApplicant) {
    state_.groups.at(participant.group).applicants.erase(participant.sequence);
  }
}

void GroupTransitions::exclude_worker(NodeScopedId worker) {
  Participant* participant = find_value(state_.participants, worker);
  if (participant == nullptr) return;
  if (participant->role == Role::kApplicant) return remove_worker(worker);
  detach_participant(*participant);
  participant->role = Role::kExcluded;
}

void GroupTransitions::remove_worker(NodeScopedId worker) {
  if (const auto removed = state_.participants.extract(worker))
    detach_participant(removed.mapped());
}

void GroupTransitions::exclude_node(NodeId node) {
  for (const NodeScopedId worker : get_node_range(state_.participants, node) | std::views::keys |
                                       std::ranges::to<std::vector>()) {
    exclude_worker(worker);
  }
}

void GroupTransitions::form_group(const std::string& name) {
  Group* group = find_group(name);
  if (group == nullptr || group->conflicting_size != 0) return;
  group->is_formed = true;
  changed_[name];
}

void GroupTransitions::open_round(const std::string& name) {
  Group* group = find_group(name);
  if (group != nullptr && group->epoch != nullptr) group->is_round_open = true;
}

void GroupTransitions::decide_round(const DecideRound& decision) {
  Group* group = find_group(decision.group);
  if (group == nullptr || group->epoch == nullptr) return;
  group->outcome = {group->round++, decision.value, decision.operation_mask};
  group->is_round_open = false;
}

void GroupTransitions::install_epochs() {
  for (const auto& [name, vacated_ranks] : changed_) {
    Group& group = state_.groups.at(name);
    if (group.is_formed || !vacated_ranks.empty()) install_epoch(group, vacated_ranks);
  }
  changed_.clear();
  // The leader decides this for each entry: a round whose only callers are gone is not open.
  for (auto& [name, group] : state_.groups) group.is_round_open = false;
}

void GroupTransitions::install_epoch(Group& group, const std::set<std::uint32_t>& vacated_ranks) {
  Epoch next{.number = (group.epoch ? group.epoch->number : state_.epoch_floor) + 1};
  if (group.epoch != nullptr) {
    next.members.reserve(group.epoch->members.size());
    std::ranges::copy_if(group.epoch->members, std::back_inserter(next.members),
                         [&](const auto& member) { return !vacated_ranks.contains(member->rank); });
  }
  // An open round that has lost all its members ends without an outcome.
  if ((group.is_round_open || !next.members.empty()) &&
      std::ranges::none_of(
          next.members, [&](const auto& member) { return member->first_round <= group.round; })) {
    group.is_round_open = false;
    ++group.round;
  }
  std::vector<Member> admitted;
  if (group.is_formed) admitted = assign_ranks(group, next.members);
  std::ranges::sort(admitted, {}, &Member::rank);
  const auto kept_count = std::ptrdiff_t(next.members.size());
  for (Member& member : admitted) {
    member.since_epoch = next.number;
    member.first_round = group.round + (group.is_round_open ? 1 : 0);
    Participant& participant = state_.participants.at(member.worker);
    participant.role = Role::kMember;
    participant.rank = member.rank;
    next.members.push_back(std::make_shared<const Member>(std::move(member)));
  }
  std::ranges::inplace_merge(next.members, next.members.begin() + kept_count, {},
                             [](const auto& member) { return member->rank; });
  next.is_undersized = next.members.size() < group.min_size;
  if (group.epoch != nullptr && vacated_ranks.empty() && admitted.empty() &&
      next.is_undersized == group.epoch->is_undersized) {
    return;
  }
  if (group.outcome.round != 0 && group.outcome.epoch == nullptr) group.outcome.epoch = group.epoch;
  group.epoch = std::make_shared<const Epoch>(std::move(next));
  group.last_use = ++state_.sequence;
}

}  // namespace rollcall::groups
