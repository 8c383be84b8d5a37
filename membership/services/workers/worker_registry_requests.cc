// WorkerRegistry's request handlers: admission checks and worker identity.

#include <algorithm>
#include <utility>

#include "codec/local/tag_change.h"
#include "codec/text/escape.h"
#include "membership/services/workers/worker_registry.h"

namespace rollcall::workers {
namespace {

using agent::Caller;
using agent::ClientId;
using local::ErrorCode;
using local::Refused;
using local::RegisterWorker;
using local::Response;
using namespace std::chrono_literals;

template <typename Editor>
void edit_profile(WorkerRecord& record, const Editor& editor) {
  Profile profile = record.profile ? *record.profile : Profile{};
  editor(profile);
  record.profile = std::make_shared<const Profile>(std::move(profile));
}

OptionalError change_tags(WorkerRecord& record, const Tags& set,
                          const std::vector<std::string>& remove) {
  Tags tags = unpack_tags(record.profile->tags);
  if (OptionalError error = local::change_tags(tags, set, remove)) return error;
  edit_profile(record, [&](Profile& profile) { profile.tags = pack_tags(tags); });
  return std::nullopt;
}

// Overwrites the fields of `record` that `request` sets.
OptionalError merge_request(WorkerRecord& record, const RegisterWorker& request,
                            std::uint32_t pid) {
  record.pid = pid;
  if (request.epid != 0) record.epid = request.epid;
  if (!request.group.empty()) record.rank = request.rank;
  edit_profile(record, [&](Profile& profile) {
    if (!request.group.empty()) {
      profile.group = request.group;
      profile.group_size = request.group_size;
    }
    if (request.launch_timeout > 0ms) profile.launch_timeout_ms = request.launch_timeout.count();
    if (profile.launch_timeout_ms == 0) profile.launch_timeout_ms = kDefaultLaunchTimeout.count();
  });
  return change_tags(record, request.tags, {});
}

Refused make_live_limit_error(std::size_t limit, const std::string& scope) {
  return {ErrorCode::kBusy, "too many live workers; the limit is " + std::to_string(limit) + " " +
                                scope + "; wait until some have ended"};
}

Refused make_no_worker_error() {
  return {ErrorCode::kWrongState, "this connection has no live worker; register first"};
}

}  // namespace

WorkerRegistry::Worker* WorkerRegistry::find_by_client(ClientId client) {
  const auto found = clients_.find(client);
  Worker* worker = found == clients_.end() ? nullptr : find_live_worker(found->second);
  return worker != nullptr && (worker->wrapper_client == client || worker->owner_client == client)
             ? worker
             : nullptr;
}

// Registration.

Response WorkerRegistry::register_worker(const Caller& caller, RegisterWorker request,
                                         Instant now) {
  if (OptionalError error = validate_request(request)) return *error;
  if (find_by_client(caller.id) != nullptr) {
    return Refused{ErrorCode::kWrongState, "this connection already has a worker; open another"};
  }
  // A forked copy of a wrapped program is a worker of its own, and its parent keeps the rank.
  if (const Worker* wrapped = request.inherited ? find_live_worker(request.instance) : nullptr;
      wrapped && wrapped->wrapped_pid != std::uint32_t(caller.pid) &&
      monitor_.is_forked_copy(caller.pid)) {
    request.instance = 0;
    if (request.rank == wrapped->record.rank && request.group == wrapped->record.profile->group) {
      request.group.clear();
      request.rank.reset();
      request.group_size = 0;
    }
  }
  const bool is_wrapper = request.wrapped_pid != 0;
  const bool is_resume = request.instance != 0 && !request.inherited;
  Worker* target = find_takeover_target(caller, request);
  if (const auto existing = workers_.find(request.instance);
      is_resume && target == nullptr && existing != workers_.end()) {
    if (existing->second.record.has_ended()) return make_response(existing->second);
    return Refused{ErrorCode::kNameTaken, "another process has that instance; register again"};
  }
  if (target != nullptr && is_wrapper) {
    attach_client(*target, caller, request);
    return make_response(*target);
  }

  const std::uint32_t pid = is_wrapper && caller.pid != 0 ? request.wrapped_pid : caller.pid;
  WorkerRecord record =
      target != nullptr
          ? target->record
          : WorkerRecord{.instance = is_resume ? request.instance : next_instance_,
                         .name = request.name.empty() ? generate_unique_name(request.program, pid)
                                                      : request.name};
  if (OptionalError error = merge_request(record, request, pid)) return *error;
  if (OptionalError error = check_conflicts(record, now)) return *error;
  // A resumed worker is already counted, and rejecting it would leave it without an agent.
  if (OptionalError error = is_resume ? std::nullopt : check_cluster_capacity(record))
    return *error;
  if (OptionalError error = target != nullptr ? std::nullopt : reserve_node_capacity(now))
    return *error;

  if (target == nullptr || target->record.rank != record.rank ||
      target->record.profile->group != record.profile->group) {
    record.rank_version = view_.get_next_rank_version(record);
  }
  next_instance_ = std::max(next_instance_, record.instance + 1);
  Worker& worker = workers_[record.instance];
  worker.record = std::move(record);
  attach_client(worker, caller, request);
  monitor_.watch_process(worker.record.instance, pid);
  if (!is_wrapper || is_resume) publish_worker(worker, Priority::kLow, now);
  return make_response(worker);
}

WorkerRegistry::Worker* WorkerRegistry::find_takeover_target(const Caller& caller,
                                                             const RegisterWorker& request) {
  const auto pid = std::uint32_t(caller.pid);
  if (Worker* candidate = find_live_worker(request.instance)) {
    const bool same_user = candidate->uid == Worker::kAnyUser || candidate->uid == caller.uid;
    const bool is_available = request.wrapped_pid != 0 || candidate->owner_pid.value_or(pid) == pid;
    const bool in_use = request.inherited && candidate->owner_client != 0;
    return same_user && is_available && !in_use ? candidate : nullptr;
  }
  if (request.wrapped_pid != 0 || pid == 0) return nullptr;
  // A process that closed its client or called exec is still the same worker.
  for (auto& [instance, worker] : workers_) {
    if (worker.record.pid == pid && worker.owner_client == 0 && !worker.record.has_ended() &&
        (request.name.empty() || request.name == worker.record.name) &&
        !monitor_.get_exit_status(instance)) {
      return &worker;
    }
  }
  return nullptr;
}

OptionalError WorkerRegistry::check_conflicts(const WorkerRecord& record, Instant now) {
  for (auto& [instance, other] : workers_) {
    if (instance == record.instance || other.record.has_ended()) continue;
    const bool same_name = other.record.name == record.name;
    const bool same_rank = record.rank && other.record.rank == record.rank &&
                           other.record.profile->group == record.profile->group;
    if (!same_name && !same_rank) continue;
    // A restarted worker may register before the previous instance's exit is reported.
    if (const std::optional<ExitStatus> exit_status = monitor_.get_exit_status(instance)) {
      other.record.mark_exited(*exit_status);
      finalize_worker(other, now);
      continue;
    }
    const std::string holder =
        node_ + "/" + other.record.name + " (pid " + std::to_string(other.record.pid) + ")";
    if (same_name) {
      return Refused{ErrorCode::kNameTaken,
                     "the name is taken by the live worker " + holder + "; choose another"};
    }
    return Refused{ErrorCode::kRankTaken, "rank " + std::to_string(*record.rank) + " of group " +
                                              quote_text(record.profile->group) +
                                              " is taken by the live worker " + holder +
                                              "; choose another rank or group"};
  }
  return std::nullopt;
}

OptionalError WorkerRegistry::reserve_node_capacity(Instant now) {
  if (ended_.size() > kMaxEndedOnNode) evict_ended_workers(now);
  if (workers_.size() - ended_.size() < kMaxLiveOnNode) return std::nullopt;
  return make_live_limit_error(kMaxLiveOnNode, "on a node");
}

OptionalError WorkerRegistry::check_cluster_capacity(const WorkerRecord& record) const {
  if (!view_.get_groups().has_capacity_for(record)) {
    return Refused{ErrorCode::kBusy, "too many ranks are missing; the limit is " +
                                         std::to_string(kMaxMissingRanks) +
                                         " in all groups; check the group's size, or wait until "
                                         "earlier groups have left the view"};
  }
  if (workers_.contains(record.instance)) return std::nullopt;
  if (view_.get_live_count() >= kMaxLiveInView)
    return make_live_limit_error(kMaxLiveInView, "in the cluster");
  if (view_.has_table_capacity()) return std::nullopt;
  return Refused{ErrorCode::kBusy,
                 "too many members, ranks, endpoint ids and groups; the limit is " +
                     std::to_string(kMaxTableEntries) +
                     " together; wait until ended workers have expired"};
}

std::string WorkerRegistry::generate_unique_name(std::string_view program,
                                                 std::uint32_t pid) const {
  const std::string base_name = make_name_prefix(program) + "." + std::to_string(pid);
  std::string name = base_name;
  for (int suffix = 2; names_.contains(name); ++suffix)
    name = base_name + "." + std::to_string(suffix);
  return name;
}

void WorkerRegistry::attach_client(Worker& worker, const Caller& caller,
                                   const RegisterWorker& request) {
  clients_[caller.id] = worker.record.instance;
  worker.uid = caller.uid;
  if (worker.record.pid == 0) worker.finalize_at = kNever;
  if (request.wrapped_pid != 0) {
    worker.wrapper_client = caller.id;
    worker.wrapped_pid = caller.pid != 0 ? request.wrapped_pid : 0;
  } else {
    worker.owner_client = caller.id;
    worker.owner_pid = caller.pid;
    worker.owner_program = request.program;
    worker.suspect_at = worker.finalize_at = kNever;
    if (worker.record.status == kExiting) worker.record.status = {};
  }
}

local::Registered WorkerRegistry::make_response(const Worker& worker) const {
  const Profile& profile = *worker.record.profile;
  return {make_base_member(node_, worker.record), profile.group_size,
          std::chrono::milliseconds(profile.launch_timeout_ms)};
}

// Other requests.

Response WorkerRegistry::update_worker(ClientId client, const local::UpdateWorker& request,
                                       Instant now) {
  Worker* worker = find_by_client(client);
  if (worker == nullptr) return make_no_worker_error();
  WorkerRecord record = worker->record;
  if (OptionalError error = change_tags(record, request.set, request.remove)) return *error;
  record.epid = request.epid.value_or(record.epid);
  if (!request.group.empty()) {
    const RegisterWorker placement{
        .group = request.group, .rank = request.rank, .group_size = request.group_size};
    if (OptionalError error = validate_request(placement)) return *error;
    if (OptionalError error = merge_request(record, placement, record.pid)) return *error;
    if (OptionalError error = check_conflicts(record, now)) return *error;
  }
  if (!worker->published || record != worker->record) {
    worker->record = std::move(record);
    publish_worker(*worker, Priority::kLow, now);
  }
  return make_response(*worker);
}

Response WorkerRegistry::end_worker(ClientId client, const local::EndWorker& request, Instant now) {
  if (OptionalError error = validate_request(request)) return *error;
  const auto attached = clients_.find(client);
  Worker* worker = find_by_client(client);
  if (attached == clients_.end() || (attached->second != request.instance &&
                                     !(worker && worker->previous_instance == request.instance))) {
    return make_no_worker_error();
  }
  const auto has_other_owner = [&] {
    return worker && worker->wrapper_client == client && worker->owner_pid &&
           worker->record.pid != worker->wrapped_pid;
  };
  // The script's exit may be reported before that of its last step.
  if (const auto step_status =
          has_other_owner() ? monitor_.get_exit_status(attached->second) : std::nullopt) {
    on_process_exit(attached->second, *step_status, now);
    worker = find_by_client(client);
  }
  if (worker == nullptr) return local::Done{};  // the agent detected the exit first

  const auto exit_status = ExitStatus::from_code_or_signal(request.exit_code, request.signal);
  if (has_other_owner() && exit_status.is_success()) {
    worker->wrapper_client = 0;  // the wrapped program only started the owner
    return local::Done{};
  }
  // A hung owner is the cause of the failure, and `run --kill-hung` is killing it.
  if (has_other_owner() && worker->record.status != kHungStatus) detach_owner(*worker, now);
  WorkerRecord& record = worker->record;
  if (request.launch_failed) {
    record.mark_ended({State::kFailed, Reason::kLaunchFailed}, exit_status);
  } else if (exit_status.is_known()) {
    record.mark_exited(exit_status);
  } else {
    record.mark_ended({State::kLeft}, exit_status);
  }
  edit_profile(record, [&](Profile& profile) { profile.detail = request.detail; });
  finalize_worker(*worker, now);
  return local::Done{};
}

// The wrapped program has failed, and the process that took its worker over still runs. That
// process becomes a new worker, without the rank.
void WorkerRegistry::detach_owner(Worker& worker, Instant now) {
  const std::uint32_t pid = std::exchange(worker.record.pid, worker.wrapped_pid);
  if (reserve_node_capacity(now)) return;
  const std::uint64_t instance = next_instance_++;
  Worker& detached = workers_[instance] = {
      .record = {.instance = instance,
                 .epid = std::exchange(worker.record.epid, 0),
                 .name = generate_unique_name(worker.owner_program, pid),
                 .profile =
                     std::make_shared<const Profile>(Profile{.tags = worker.record.profile->tags}),
                 .pid = pid},
      .uid = worker.uid,
      .owner_client = std::exchange(worker.owner_client, 0),
      .owner_pid = pid,
      .previous_instance = worker.record.instance};
  if (detached.owner_client != 0) clients_[detached.owner_client] = instance;
  monitor_.move_watch(worker.record.instance, instance, pid);
  publish_worker(detached, Priority::kLow, now);
}

void WorkerRegistry::on_disconnect(ClientId client, Instant now) {
  Worker* worker = find_by_client(client);
  clients_.erase(client);
  if (worker == nullptr) return;
  (worker->wrapper_client == client ? worker->wrapper_client : worker->owner_client) = 0;
  const bool is_unmonitored = worker->record.pid == 0 && worker->owner_client == 0;
  if (worker->wrapper_client == 0 && (worker->finalize_at != kNever || is_unmonitored)) {
    worker->record.mark_exited(worker->exit_status);
    finalize_worker(*worker, now);
  } else if (!worker->published) {
    publish_worker(*worker, Priority::kLow, now);
  }
}

}  // namespace rollcall::workers
