#include "membership/services/groups/local/agree_requests.h"

#include <bit>
#include <utility>

namespace rollcall::groups {
namespace {

using agreement::AgreeCall;
using local::ErrorCode;
using local::Refused;
using enum Membership::Kind;

// After this long, the leader is told that a round is open although local members have yet to call.
constexpr Duration kIncompleteRoundDelay = std::chrono::milliseconds(10);

// The round of the last outcome that the worker got.
std::uint64_t get_delivered_round(const AgreeCall& call) {
  return call.is_delivered ? call.round : call.previous_round;
}

// Whether the member took part in the last round, and the record of that call was lost. This call
// may then repeat that one or follow it, and the wrong guess would shift all of its later rounds.
bool is_call_ambiguous(const AgreeCall& call, const Membership& membership) {
  const std::uint64_t last_round = membership.group->outcome.round;
  return call.call_id != 0 && call.round < last_round &&
         last_round >= membership.member->first_round && call.previous_round != last_round;
}

bool has_outcome(const AgreeCall& call, const Membership& membership) {
  return membership.kind == kMember && call.round >= membership.member->first_round &&
         call.round == membership.group->outcome.round;
}

// Returns whether it changed the call's round.
bool assign_round(AgreeCall& call, const Membership& membership) {
  const std::uint64_t next_round =
      std::max(membership.group->round, membership.member->first_round);
  if (call.call_id == 0 || call.is_delivered || call.round >= next_round ||
      has_outcome(call, membership) || is_call_ambiguous(call, membership)) {
    return false;
  }
  call.round = next_round;
  return true;
}

std::string list_operations(std::uint8_t mask) {
  std::string names;
  for (const auto [index, name] : agreement::kOperationNames | std::views::enumerate) {
    if ((mask >> index & 1) != 0)
      names.append(names.empty() ? "'" : ", '").append(name).append("'");
  }
  return names;
}

}  // namespace

bool AgreeRequests::handle_request(RequestKey key, const local::Agree& request, Instant now) {
  const auto refuse = [&](const Refused& error) {
    context_.host.send_response(key, error);
    return true;
  };
  if (const auto error = check_cluster(context_, now)) return refuse(*error);
  const Membership membership = epochs_.look_up_worker(request.worker, now);
  if (refuse_call(key, request.worker, membership)) return true;
  LocalWorkers::Worker& worker = *workers_.get_worker(request.worker, now);
  AgreeCall& call = worker.record.call;
  if (request.call_id == 0) return refuse({ErrorCode::kInvalid, "the call's id is zero"});
  bool awaits_local_members = false;
  if (request.call_id != call.call_id) {
    if (!worker.agree_request.expired()) {
      return refuse({ErrorCode::kWrongState,
                     "the worker has another agree call in progress; make one call at a time"});
    }
    if (call.call_id == 0 || call.is_delivered) {
      const std::uint64_t delivered_round = get_delivered_round(call);
      call = {.operation = request.operation,
              .value = request.value,
              .previous_round = delivered_round != 0 ? delivered_round : request.last_round};
    }
    call.call_id = request.call_id;
    // The library repeats its call to the next agent, so that one may be stored with the others'.
    awaits_local_members = membership.kind == kMember && assign_round(call, membership) &&
                           !request.needs_confirmation && count_call(membership, call);
    workers_.mark_record_dirty(worker);
    if (!awaits_local_members) workers_.save_dirty_records();
  }
  const auto shared_request = std::make_shared<const local::Agree>(request);
  worker.agree_request = shared_request;
  const auto poll = [this, shared_request](PendingRequests::Request& pending, Instant time) {
    return poll_call(pending.key, *shared_request, time);
  };
  requests_.add_request(
      {key, make_deadline(request.timeout, now),
       "the first epoch or the other members' calls; the next call resumes this one", poll},
      now);
  return !awaits_local_members;
}

// Returns whether `call` joins an incomplete round, and leaves it incomplete.
bool AgreeRequests::count_call(const Membership& membership, const AgreeCall& call) {
  IncompleteRound* incomplete = find_value(incomplete_rounds_, membership.group_name);
  if (incomplete == nullptr || incomplete->round != call.round || incomplete->missing_count <= 1)
    return false;
  --incomplete->missing_count;
  return true;
}

void AgreeRequests::mark_outcomes_delivered() {
  for (auto& [instance, worker] : workers_.get_workers()) {
    const std::shared_ptr<const local::Agree> request = worker.agree_request.lock();
    AgreeCall& call = worker.record.call;
    if (request && !request->needs_confirmation && request->call_id == call.call_id &&
        has_outcome(call, workers_.get_membership(worker))) {
      call.is_delivered = true;
      workers_.mark_record_dirty(worker);
    }
  }
  workers_.save_dirty_records();
}

// The error also ends a call that had timed out, whose input the next call must not inherit.
bool AgreeRequests::refuse_call(RequestKey key, std::uint64_t instance,
                                const Membership& membership) {
  if (membership.kind == kMember || membership.kind == kJoining) return false;
  LocalWorkers::Worker* worker = find_value(workers_.get_workers(), instance);
  if (worker != nullptr && worker->record.call.call_id != 0) {
    worker->record.call = {.previous_round = get_delivered_round(worker->record.call)};
    workers_.save_record(*worker);
  }
  return epochs_.refuse_non_member(key, membership);
}

bool AgreeRequests::poll_call(RequestKey key, const local::Agree& request, Instant now) {
  const Membership membership = epochs_.look_up_worker(request.worker, now);
  if (membership.kind != kMember) return refuse_call(key, request.worker, membership);
  LocalWorkers::Worker* worker = workers_.get_worker(request.worker, now);
  AgreeCall& call = worker->record.call;
  if (call.call_id != request.call_id) {
    context_.host.send_response(
        key,
        Refused{ErrorCode::kWrongState, "a later call or a rejoin has replaced this agree call"});
    return true;
  }
  if (!has_outcome(call, membership)) return false;
  // Stored first: if the agent ends before it sends, the client repeats the same call id.
  if (!request.needs_confirmation && !std::exchange(call.is_delivered, true)) {
    workers_.save_record(*worker);
  }
  send_outcome(key, membership, request.cached_epoch);
  return true;
}

void AgreeRequests::send_outcome(RequestKey key, const Membership& membership,
                                 std::uint64_t cached_epoch) {
  const agreement::Outcome& outcome = membership.group->outcome;
  if (!std::has_single_bit(outcome.operation_mask)) {
    return context_.host.send_response(
        key, Refused{ErrorCode::kOperationMismatch,
                     "the members gave different operations in one round (" +
                         list_operations(outcome.operation_mask) +
                         "); make the same calls in the same order in every member"});
  }
  const agreement::Epoch& epoch = outcome.epoch ? *outcome.epoch : *membership.group->epoch;
  local::EpochReport report = epochs_.make_report(key, membership, epoch, cached_epoch);
  // The outcome is the same everywhere, whether or not this node has a quorum now.
  report.state = epoch.is_undersized ? local::EpochState::kUndersized : local::EpochState::kActive;
  context_.host.send_response(key, local::Agreed{outcome.value, outcome.round, std::move(report)});
}

void AgreeRequests::handle_request(RequestKey key, const local::ConfirmAgreed& request,
                                   Instant now) {
  LocalWorkers::Worker* worker = workers_.get_worker(request.worker, now);
  if (worker != nullptr && worker->record.call.call_id == request.call_id) {
    const agreement::Group* group = find_value(context_.state.get().groups, worker->get_group());
    AgreeCall& call = worker->record.call;
    if (call.round != 0 && (group == nullptr || call.round < group->round)) {
      call.is_delivered = true;
      workers_.save_record(*worker);
    }
  }
  context_.host.send_response(key, local::Done{});
}

void AgreeRequests::collect_contributions(PendingChanges& changes, Instant now) {
  struct Aggregate {
    agreement::Contribution contribution;
    std::size_t missing_count = 0;
  };
  const State& state = context_.state.get();
  std::map<std::string_view, Aggregate> aggregates;
  for (const auto& [id, participant] : get_node_range(state.participants, context_.settings.self)) {
    if (participant.role != agreement::Role::kMember) continue;
    LocalWorkers::Worker* worker = find_value(workers_.get_workers(), id.id);
    const Membership membership = worker ? workers_.get_membership(*worker) : Membership{};
    if (membership.kind != kMember) {
      ++aggregates[participant.group].missing_count;
      continue;
    }
    AgreeCall& call = worker->record.call;
    if (is_call_ambiguous(call, membership))
      changes.commands.insert(agreement::ExcludeWorker{id.id});
    if (assign_round(call, membership)) workers_.mark_record_dirty(*worker);
    const std::uint64_t round = membership.group->round;
    if (membership.member->first_round > round) continue;
    auto& [sum, missing_count] = aggregates[participant.group];
    if (call.round != round) {
      ++missing_count;
      continue;
    }
    sum.round = round;
    sum.covered_epoch = std::max(sum.covered_epoch, membership.member->since_epoch);
    sum.value =
        sum.operation_mask == 0 ? call.value : reduce_values(call.operation, sum.value, call.value);
    sum.operation_mask |= std::uint8_t(1U << unsigned(call.operation));
  }

  workers_.save_dirty_records();

  deadline_ = kNever;
  const auto previous = std::exchange(incomplete_rounds_, {});
  for (auto& [name, aggregate] : aggregates) {
    agreement::Contribution& contribution = aggregate.contribution;
    if (contribution.operation_mask == 0) continue;
    contribution.group = name;
    if (aggregate.missing_count != 0) {
      const IncompleteRound* known = find_value(previous, name);
      const Instant since = known && known->round == contribution.round ? known->since : now;
      incomplete_rounds_[contribution.group] = {contribution.round, since, aggregate.missing_count};
      if (now < since + kIncompleteRoundDelay) {
        deadline_ = std::min(deadline_, since + kIncompleteRoundDelay);
        continue;
      }
      contribution = {contribution.group, contribution.round};
    }
    changes.contributions.insert(std::move(contribution));
  }
}

}  // namespace rollcall::groups
