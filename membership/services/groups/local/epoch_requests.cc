#include "membership/services/groups/local/epoch_requests.h"

#include <format>

#include "codec/agreement/limits.h"
#include "membership/services/groups/state/group_transitions.h"

namespace rollcall::groups {
namespace {

using consensus::Availability;
using local::EpochState;
using local::ErrorCode;
using local::Refused;
using Request = PendingRequests::Request;
using enum Membership::Kind;

constexpr Duration kUnknownWorkerTimeout = std::chrono::seconds(1);
constexpr std::size_t kChunkMemberCount = 1024;

std::optional<Refused> check_group_name(std::string_view name) {
  return check_name("group's", name, agreement::kMaxGroupNameBytes);
}

Refused describe_non_member(const Membership& membership) {
  const std::string_view name = membership.group_name;
  switch (membership.kind) {
    case kNoGroup:
      return {ErrorCode::kNotMember, "the worker is in no group; register it with a group"};
    case kLimitReached:
      return {ErrorCode::kBusy,
              std::format("too many groups or members; the limits are {} and {} in the cluster",
                          agreement::kMaxGroupCount, agreement::kMaxParticipantCount)};
    case kSizeConflict:
      return {ErrorCode::kSizeConflict,
              membership.group->conflicting_size != 0
                  ? std::format("workers of group '{}' gave the sizes {} and {}; restart them all "
                                "with one size",
                                name, membership.group->size, membership.group->conflicting_size)
                  : std::format("group '{}' has size {}, and this worker gave another; give it the "
                                "same size",
                                name, membership.group->size)};
    case kWaitingForRank:
      return {
          ErrorCode::kNotMember,
          std::format("the worker is no member of group '{}', as another holds its rank or none "
                      "is vacant; it is admitted when that changes",
                      name)};
    case kExcluded:
      return {ErrorCode::kExcluded,
              std::format("the worker was excluded from group '{}'; rejoin or exit", name)};
    default:
      return {ErrorCode::kNotMember,
              "the caller is no live worker on this node; register, or use 'rollcall run'"};
  }
}

}  // namespace

EpochState get_epoch_state(const Context& context, const agreement::Epoch& epoch) {
  if (context.replica.get_availability() != Availability::kAvailable) return EpochState::kBlocked;
  return epoch.is_undersized ? EpochState::kUndersized : EpochState::kActive;
}

Membership EpochRequests::look_up_worker(std::uint64_t instance, Instant now) {
  const LocalWorkers::Worker* worker = workers_.get_worker(instance, now);
  if (worker == nullptr) return {kUnknownWorker};
  const Membership membership = workers_.get_membership(*worker);
  if (membership.kind == kUnknownWorker && now < worker->created_at + kUnknownWorkerTimeout) {
    requests_.schedule_poll(worker->created_at + kUnknownWorkerTimeout);
    return {kJoining};
  }
  if (!membership.group_name.empty()) requested_groups_.emplace(membership.group_name);
  return membership;
}

bool EpochRequests::refuse_non_member(RequestKey key, const Membership& membership) {
  if (membership.kind == kMember || membership.kind == kJoining) return false;
  context_.host.send_response(key, describe_non_member(membership));
  return true;
}

local::EpochReport EpochRequests::make_report(RequestKey key, const Membership& membership,
                                              const agreement::Epoch& epoch,
                                              std::uint64_t cached_epoch) {
  local::EpochReport report{.group = std::string(membership.group_name),
                            .number = epoch.number,
                            .state = membership.kind == kExcluded
                                         ? EpochState::kExcluded
                                         : get_epoch_state(context_, epoch),
                            .group_size = membership.group->size,
                            .member_count = std::uint32_t(epoch.members.size())};
  if (membership.member != nullptr)
    report.own_index = find_member_index(epoch, membership.member->rank);
  if (epoch.number == cached_epoch) return report;
  for (const auto& member : epoch.members) {
    if (report.members.size() == kChunkMemberCount) {
      context_.host.send_response(key, local::EpochChunk{std::exchange(report.members, {})});
    }
    report.members.push_back({member->node_name + "/" + member->name, member->node_name,
                              member->address, member->worker.id, member->rank,
                              member->since_epoch});
  }
  return report;
}

// The shared numbers.

void EpochRequests::handle_request(RequestKey key, const local::OpenGroup& request, Instant now) {
  std::optional<Refused> error = check_group_name(request.group);
  if (!error) error = check_cluster(context_, now);
  if (!error && slots_.size() >= agreement::kMaxGroupCount && !slots_.contains(request.group)) {
    error = describe_non_member({kLimitReached});
  }
  if (error) return context_.host.send_response(key, *error);
  const auto used_count = std::uint32_t(slots_.size() + free_slots_.size());
  const auto [slot, is_new] = slots_.try_emplace(request.group, used_count);
  if (is_new && used_count == agreement::kMaxGroupCount) {
    slot->second.index = free_slots_.front();
    free_slots_.pop_front();
  }
  slot->second.clients.insert(key.client);
  publish_number(*slot);
  context_.host.send_response(key, local::GroupOpened{slot->second.index});
}

void EpochRequests::remove_client(std::uint64_t client) {
  for (auto slot = slots_.begin(); slot != slots_.end();) {
    slot->second.clients.erase(client);
    if (slot->second.clients.empty()) free_slots_.push_back(slot->second.index);
    slot = slot->second.clients.empty() ? slots_.erase(slot) : std::next(slot);
  }
}

void EpochRequests::publish_number(const std::pair<const std::string, Slot>& slot) {
  const agreement::Group* group = find_value(context_.state.get().groups, slot.first);
  context_.host.set_epoch_number(slot.second.index,
                                 group && group->epoch ? group->epoch->number : 0);
  requested_groups_.insert(slot.first);
}

void EpochRequests::publish_numbers() {
  requested_groups_.clear();
  for (const auto& slot : slots_) publish_number(slot);
}

// Epochs.

// An observer of another group than its own counts as a member without an index.
Membership EpochRequests::look_up_group(const local::GetEpoch& request, Instant now) {
  if (request.group.empty()) return look_up_worker(request.worker, now);
  const LocalWorkers::Worker* worker = workers_.get_worker(request.worker, now);
  if (worker != nullptr && (!worker->info || worker->get_group() == request.group)) {
    const Membership own = look_up_worker(request.worker, now);
    if (own.kind != kUnknownWorker && own.kind != kEnded) return own;
  }
  const State& state = context_.state.get();
  if (!can_create_group(state, request.group)) return {kLimitReached};
  requested_groups_.insert(request.group);
  const agreement::Group* group = find_value(state.groups, request.group);
  const bool has_conflict = group && group->conflicting_size != 0 && !group->applicants.empty();
  return {has_conflict ? kSizeConflict : kMember, request.group, group};
}

void EpochRequests::handle_request(RequestKey key, const local::GetEpoch& request, Instant now) {
  if (const auto error = request.group.empty() ? std::nullopt : check_group_name(request.group)) {
    return context_.host.send_response(key, *error);
  }
  const auto poll = [this, request, last = std::optional<std::pair<std::uint64_t, EpochState>>()](
                        Request& pending, Instant time) mutable {
    Membership membership = look_up_group(request, time);
    const Availability availability = context_.replica.get_availability();
    if (availability == Availability::kStarting) return false;
    // Without a quorum the admission cannot proceed, and the caller learns so.
    if (membership.kind == kJoining && availability != Availability::kBlocked) return false;
    if (membership.kind != kExcluded && membership.kind != kWaitingForRank &&
        refuse_non_member(pending.key, membership)) {
      return true;
    }
    if (membership.group == nullptr || membership.group->epoch == nullptr) return false;
    const agreement::Epoch& epoch = *membership.group->epoch;
    const bool is_excluded = membership.kind == kExcluded;
    const std::pair current(epoch.number,
                            is_excluded ? EpochState::kExcluded : get_epoch_state(context_, epoch));
    if (last ? current == *last || current.first < last->first ||
                   context_.host.is_client_congested(pending.key.client)
             : epoch.number <= request.after && !is_excluded) {
      return false;
    }
    context_.host.send_response(pending.key,
                                make_report(pending.key, membership, epoch, request.cached_epoch));
    last = current;
    pending.deadline = kNever;
    return !request.follow;
  };
  requests_.add_request(
      {key, make_deadline(request.timeout, now),
       "an epoch of the group; 'rollcall status' lists the groups and their epochs", poll},
      now);
}

// Membership.

bool EpochRequests::send_current_epoch(RequestKey key, const Membership& membership) {
  if (context_.replica.get_availability() != Availability::kAvailable) return false;
  if (membership.kind != kMember) return refuse_non_member(key, membership);
  context_.host.send_response(key, make_report(key, membership, *membership.group->epoch, 0));
  return true;
}

void EpochRequests::handle_request(RequestKey key, const local::SetMinSize& request, Instant now) {
  LocalWorkers::Worker* worker = workers_.get_worker(request.worker, now);
  std::optional<Refused> error = check_cluster(context_, now);
  if (worker == nullptr) error = describe_non_member({kUnknownWorker});
  if (error) return context_.host.send_response(key, *error);
  worker->record.min_size = request.min_size;
  workers_.save_record(*worker);
  context_.host.send_response(key, local::Done{});
}

void EpochRequests::handle_request(RequestKey key, const local::OfferSpare& request, Instant now) {
  LocalWorkers::Worker* worker = workers_.get_worker(request.worker, now);
  std::optional<Refused> error = check_group_name(request.group);
  if (worker == nullptr) {
    error = describe_non_member({kUnknownWorker});
  } else if (!worker->get_group().empty() && worker->record.spare_group != request.group) {
    error = {ErrorCode::kInvalid, "the worker is in a group already; register a spare without one"};
  }
  if (!error) error = check_cluster(context_, now);
  if (error) return context_.host.send_response(key, *error);
  worker->record.spare_group = request.group;
  worker->record.min_size = request.min_size;
  workers_.save_record(*worker);
  const auto poll = [this, instance = request.worker](Request& pending, Instant time) {
    const Membership membership = look_up_worker(instance, time);
    return membership.kind != kWaitingForRank && send_current_epoch(pending.key, membership);
  };
  requests_.add_request({key, kNever, "a vacant rank", poll}, now);
}

void EpochRequests::handle_request(RequestKey key, const local::Rejoin& request, Instant now) {
  const auto poll = [this, instance = request.worker, has_rejoined = false](Request& pending,
                                                                            Instant time) mutable {
    const Membership membership = look_up_worker(instance, time);
    if (membership.kind != kExcluded || std::exchange(has_rejoined, true)) {
      return send_current_epoch(pending.key, membership);
    }
    LocalWorkers::Worker& worker = *workers_.get_worker(instance, time);
    ++worker.record.rejoin_count;
    worker.record.has_joined = worker.record.was_admitted = false;
    worker.record.call = {};
    workers_.save_record(worker);
    return false;
  };
  requests_.add_request({key, make_deadline(request.timeout, now), "the readmission", poll}, now);
}

}  // namespace rollcall::groups
