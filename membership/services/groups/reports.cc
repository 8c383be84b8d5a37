#include "membership/services/groups/reports.h"

#include "membership/services/groups/local/epoch_requests.h"

namespace rollcall::groups {
namespace {

using consensus::Availability;
using local::QuorumState;

constexpr std::size_t kMaxListedGroupCount = 256;
constexpr std::size_t kMaxListedWaiterCount = 8;
constexpr std::size_t kChunkLockCount = 128;

QuorumState to_quorum_state(Availability availability) {
  switch (availability) {
    case Availability::kUnused: return QuorumState::kUnused;
    case Availability::kStarting: return QuorumState::kForming;
    case Availability::kAvailable: return QuorumState::kAvailable;
    case Availability::kBlocked: break;
  }
  return QuorumState::kBlocked;
}

}  // namespace

local::AgreementStatus make_status(const Context& context) {
  const consensus::LogStore& log = context.replica.get_log();
  const agreement::Configuration& recorded = log.get_record().configuration;
  const State& state = context.state.get();
  local::AgreementStatus status{.quorum = to_quorum_state(context.replica.get_availability()),
                                .expected_node_count = context.settings.expected_count,
                                .generation = recorded.generation,
                                .term = log.get_term().round,
                                .commit_index = std::uint64_t(log.get_commit_index()),
                                .lock_count = std::uint32_t(state.locks.size())};
  if (const NodeId leader = context.replica.get_leader(); leader != NodeId{}) {
    status.leader = context.view.get_node_name(leader);
  }
  // During a change of voters, the quorum depends on both sets.
  for (const auto* voters : {&recorded.voters, &recorded.old_voters}) {
    for (const agreement::Voter& voter : *voters) {
      if (std::ranges::contains(status.voters, voter.name)) continue;
      status.voters.push_back(voter.name);
      if (context.view.get_node_status(voter.node).is_alive()) ++status.live_voter_count;
    }
  }
  std::ranges::sort(status.voters);
  for (const auto& [name, group] : state.groups | std::views::take(kMaxListedGroupCount)) {
    static const agreement::Epoch kNoEpoch;
    const agreement::Epoch& epoch = group.epoch ? *group.epoch : kNoEpoch;
    const auto spare_count = std::ranges::count_if(group.applicants | std::views::values,
                                                   &agreement::Applicant::is_spare);
    status.groups.push_back({name, epoch.number, get_epoch_state(context, epoch),
                             std::uint32_t(epoch.members.size()), std::uint32_t(spare_count)});
  }
  return status;
}

void send_lock_list(const Context& context, RequestKey key) {
  const State& state = context.state.get();
  const Availability availability = context.replica.get_availability();
  local::LockList list{.is_blocked = availability != Availability::kAvailable &&
                                     availability != Availability::kUnused,
                       .has_more = true};
  for (const auto& [name, lock] : state.locks) {
    if (list.locks.size() == kChunkLockCount) {
      context.host.send_response(key, list);
      list.locks.clear();
    }
    local::LockList::Lock& row = list.locks.emplace_back(name, "", lock.token, lock.is_revoked);
    const std::size_t holder_count = lock.token != 0 ? 1 : 0;
    if (holder_count != 0) row.holder = state.claims.at(lock.queue.begin()->second).owner;
    row.waiter_count = std::uint32_t(lock.queue.size() - holder_count);
    for (const auto& [sequence, id] :
         lock.queue | std::views::drop(holder_count) | std::views::take(kMaxListedWaiterCount)) {
      row.waiters.push_back(state.claims.at(id).owner);
    }
  }
  list.has_more = false;
  context.host.send_response(key, list);
}

}  // namespace rollcall::groups
