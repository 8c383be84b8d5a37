// WorkerRegistry: promises, steps and waits.

#include <algorithm>
#include <utility>

#include "membership/services/workers/worker_registry.h"

namespace rollcall::workers {

using local::ErrorCode;
using local::Refused;

void WorkerRegistry::on_progress_sample(std::uint64_t instance, const ProgressSample& sample,
                                        Duration elapsed, Instant now) {
  using enum ProgressTracker::Verdict;
  Worker* worker = find_live_worker(instance);
  if (worker == nullptr || worker->record.status == kExiting) return;
  const ProgressTracker::Verdict verdict = worker->progress.add_sample(sample, elapsed, now);
  if (verdict == kProgressed) return set_status(*worker, {}, now);
  if (verdict == kPending || worker->record.status == kHungStatus) return;
  const std::string& group = worker->record.profile->group;
  if (verdict == kHung || group.empty() || monitor_.is_stopped(instance)) {
    worker->hung_at = now;
    return set_status(*worker, kHungStatus, now);
  }
  Duration& shortest_promise = due_reviews_.try_emplace(group, sample.promise).first->second;
  shortest_promise = std::min(shortest_promise, sample.promise);
}

local::Response WorkerRegistry::report_progress(const agent::Caller& caller,
                                                const local::ReportProgress& request) {
  const Worker* worker = find_live_worker(request.worker);
  if (worker == nullptr) {
    return Refused{ErrorCode::kWrongState,
                   "the worker has ended, or is on another node; report progress on the node of "
                   "its 'rollcall run', while that runs"};
  }
  if (!caller.is_privileged && worker->uid != caller.uid && worker->uid != Worker::kAnyUser) {
    return Refused{ErrorCode::kWrongState, "the worker is another user's; report as that user"};
  }
  if (monitor_.write_steps(request.worker, request.step, request.is_waiting)) return local::Done{};
  return Refused{ErrorCode::kBusy,
                 "the worker's 'rollcall run' is not connected to this agent; check that it runs, "
                 "and is of this release"};
}

bool WorkerRegistry::is_hung(std::uint64_t instance) const {
  const auto found = workers_.find(instance);
  return found != workers_.end() && found->second.record.status == kHungStatus;
}

void WorkerRegistry::visit_group(std::string_view group, const GroupVisitor& visitor, Instant now) {
  for (auto& [instance, worker] : workers_) {
    const WorkerRecord& record = worker.record;
    if (!worker.published || record.has_ended() || record.profile->group != group) continue;
    const StepSample steps = monitor_.read_steps(instance);
    worker.progress.record_steps(steps, now);
    if (!record.rank && steps == StepSample{}) continue;
    visitor({record, worker.progress, steps.is_waiting() && !monitor_.is_stopped(instance),
             worker.hung_at});
  }
}

}  // namespace rollcall::workers
