#include "membership/services/groups/local/local_workers.h"

#include <utility>

#include "membership/services/groups/state/group_transitions.h"
#include "membership/services/groups/state/rank_assignment.h"

namespace rollcall::groups {
namespace {

using namespace agreement;
using Health = WorkerInfo::Health;

// Requests may create entries up to this count. The worker service has a lower limit of its own.
constexpr std::size_t kMaxWorkerCount = 8192;
constexpr std::size_t kMinAppendedRecordCount = 4096;

// The worker has registered again with another group or rank.
bool is_outdated(const Participant& participant, const LocalWorkers::Worker& worker) {
  return participant.group != worker.get_group() ||
         (participant.role != Role::kExcluded && worker.info->rank != kNoRank &&
          worker.info->rank != participant.rank);
}

bool has_capacity(const State& state, std::string_view group) {
  return can_create_group(state, group) && can_add_participant(state);
}

}  // namespace

LocalWorkers::LocalWorkers(const Context& context, consensus::Checkpoint& checkpoint)
    : context_(context), checkpoint_(checkpoint) {
  for (WorkerRecord& record : decode_file<WorkerRecord>(checkpoint_.read_contents())
                                  .value_or(std::vector<WorkerRecord>{})) {
    Worker& worker = workers_[record.instance];
    worker = {.record = std::move(record), .created_at = context_.started_at};
  }
}

void LocalWorkers::update_worker(WorkerInfo info, Instant now) {
  const std::uint64_t instance = info.instance;
  Worker& worker =
      workers_.try_emplace(instance, Worker{.record = {instance}, .created_at = now}).first->second;
  worker.info = std::move(info);
  if (worker.info->health == Health::kEnded &&
      context_.replica.get_availability() == consensus::Availability::kUnused) {
    workers_.erase(instance);
  }
}

LocalWorkers::Worker* LocalWorkers::get_worker(std::uint64_t instance, Instant now) {
  if (instance == 0 || workers_.size() >= kMaxWorkerCount) return find_value(workers_, instance);
  return &workers_.try_emplace(instance, Worker{.record = {instance}, .created_at = now})
              .first->second;
}

void LocalWorkers::save_record(Worker& worker) {
  mark_record_dirty(worker);
  save_dirty_records();
}

void LocalWorkers::mark_record_dirty(Worker& worker) {
  if (!std::exchange(worker.is_record_dirty, true))
    dirty_instances_.push_back(worker.record.instance);
}

void LocalWorkers::save_dirty_records() {
  if (dirty_instances_.empty()) return;
  Bytes frames;
  for (const std::uint64_t instance : dirty_instances_) {
    if (Worker* worker = find_value(workers_, instance)) {
      worker->is_record_dirty = false;
      append_frame(frames, worker->record);
    }
  }
  const std::size_t record_count = std::exchange(dirty_instances_, {}).size();
  if (record_count <= remaining_record_count_) {
    remaining_record_count_ -= record_count;
    return checkpoint_.append_bytes(frames);
  }
  frames = encode_file_header();
  for (const auto& [instance, each] : workers_) append_frame(frames, each.record);
  checkpoint_.replace_contents(frames);
  remaining_record_count_ = std::max(kMinAppendedRecordCount, workers_.size());
}

const Participant* LocalWorkers::find_participant(const Worker& worker) const {
  return find_value(context_.state.get().participants,
                    NodeScopedId{context_.settings.self, worker.record.instance});
}

Membership LocalWorkers::get_membership(const Worker& worker) const {
  using enum Membership::Kind;
  if (!worker.info) return {kUnknownWorker};
  if (worker.info->health == Health::kEnded) return {kEnded};
  const std::string& name = worker.get_group();
  if (name.empty()) return {kNoGroup};
  const State& state = context_.state.get();
  const Group* group = find_value(state.groups, name);
  const Participant* participant = find_participant(worker);
  if (participant == nullptr) {
    return {has_capacity(state, name) ? kJoining : kLimitReached, name, group};
  }
  if (is_outdated(*participant, worker) || participant->rejoin_count < worker.record.rejoin_count) {
    return {kJoining, name, group};
  }
  if (participant->role == Role::kExcluded) return {kExcluded, name, group};
  if (participant->role == Role::kMember) {
    const std::size_t index = *find_member_index(*group->epoch, participant->rank);
    return {kMember, name, group, group->epoch->members[index].get()};
  }
  if (group->conflicting_size != 0 ||
      has_size_conflict(*group, group->applicants.at(participant->sequence))) {
    return {kSizeConflict, name, group};
  }
  return {group->is_formed ? kWaitingForRank : kJoining, name, group};
}

std::optional<NodeCommand> LocalWorkers::reconcile_worker(Worker& worker, bool is_requested) {
  const State& state = context_.state.get();
  const WorkerInfo& info = *worker.info;
  WorkerRecord& record = worker.record;
  const Participant* participant = find_participant(worker);
  if (participant != nullptr && info.health == Health::kEnded) return RemoveWorker{info.instance};
  if (participant != nullptr && is_outdated(*participant, worker)) {
    record.has_joined = record.was_admitted = false;
    record.call.round = 0;
    return RemoveWorker{info.instance};
  }
  const bool is_current =
      participant != nullptr && participant->rejoin_count >= record.rejoin_count;
  if (is_current) {
    record.rejoin_count = participant->rejoin_count;
    if (participant->role != Role::kApplicant) record.was_admitted = true;
    // A spare's registration may lack its rank, since an excluded worker here can still have it.
    if (record.was_admitted && !record.spare_group.empty()) record.spare_rank = participant->rank;
    if (participant->role == Role::kExcluded) return std::nullopt;
    if (info.health == Health::kFailed) return ExcludeWorker{info.instance};
  }
  const std::string& name = worker.get_group();
  const Group* group = find_value(state.groups, name);
  const std::uint32_t rank = info.group.empty() ? record.spare_rank : info.rank;
  const bool is_spare = info.group.empty() && rank == kNoRank && !record.spare_group.empty();
  JoinGroup join{info.instance,
                 record.rejoin_count,
                 is_spare ? JoinKind::kSpare : JoinKind::kWorker,
                 name,
                 info.name,
                 rank,
                 info.group_size,
                 record.min_size};
  if (is_current) {
    const bool raises_min_size =
        participant->role == Role::kMember && group->min_size < record.min_size;
    return raises_min_size ? std::optional<NodeCommand>(std::move(join)) : std::nullopt;
  }

  const bool is_in_use = is_requested || group != nullptr || is_spare || record.has_joined ||
                         record.min_size != 0 || record.call.call_id != 0;
  if (name.empty() || !is_in_use || info.health == Health::kEnded ||
      !context_.replica.get_log().is_established() || !has_capacity(state, name)) {
    return std::nullopt;
  }
  // An earlier generation may have admitted it without this node's knowledge.
  const std::uint32_t generation = context_.get_configuration().generation;
  if (record.was_admitted || (record.has_joined && record.generation != generation)) {
    join.kind = JoinKind::kExcluded;
    return join;
  }
  if (info.health == Health::kFailed) return std::nullopt;
  record.has_joined = true;
  record.generation = generation;
  return join;
}

void LocalWorkers::collect_commands(const std::set<std::string, std::less<>>& groups,
                                    PendingChanges& changes, Instant now) {
  deadline_ = kNever;
  // A worker has --stall-after to register again with a new agent.
  const auto is_overdue = [&](Instant since) {
    const Instant due = since + context_.settings.stall_after;
    if (now < due) deadline_ = std::min(deadline_, due);
    return now >= due;
  };
  for (auto each = workers_.begin(); each != workers_.end();) {
    Worker& worker = each->second;
    if (worker.info) {
      const WorkerRecord before = worker.record;
      const auto command = reconcile_worker(worker, groups.contains(worker.get_group()));
      if (worker.record != before) save_record(worker);
      if (command) changes.commands.insert(*command);
    }
    // An ended worker stays until any join that is still in transit would be removed at once.
    const bool is_obsolete = worker.info ? worker.info->health == Health::kEnded &&
                                               find_participant(worker) == nullptr &&
                                               is_overdue(context_.started_at)
                                         : is_overdue(worker.created_at);
    each = is_obsolete ? workers_.erase(each) : std::next(each);
  }
  for (const auto& [id, participant] :
       get_node_range(context_.state.get().participants, context_.settings.self)) {
    const Worker* worker = find_value(workers_, id.id);
    if (worker != nullptr && worker->info) continue;
    // A node has one live holder of a rank, so a worker whose rank was taken here has ended.
    const auto has_same_rank = [&](const Worker& other) {
      return other.info && other.info->rank != kNoRank && other.info->rank == participant.rank &&
             other.info->group == participant.group && other.info->health != Health::kEnded;
    };
    if (is_overdue(context_.started_at) ||
        std::ranges::any_of(workers_ | std::views::values, has_same_rank)) {
      changes.commands.insert(RemoveWorker{id.id});
    }
  }
}

}  // namespace rollcall::groups
