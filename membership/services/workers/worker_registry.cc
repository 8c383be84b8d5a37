#include "membership/services/workers/worker_registry.h"

#include <algorithm>
#include <csignal>
#include <utility>

namespace rollcall::workers {
namespace {

using namespace std::chrono_literals;

// Most exits are confirmed within this delay, and then skip the `suspect` state.
constexpr Duration kSuspectDelay = 3ms;
// Bounds the wait for a wrapper that is stopped or CPU-starved.
constexpr Duration kWrapperReportTimeout = 1s;
// Time for a restored worker whose process is not visible to re-register.
constexpr Duration kResumeTimeout = 10s;
constexpr Duration kEvictionInterval = 10s;
// A smaller step of the cluster clock corrects drift.
constexpr Duration kMinClockJump = 10ms;

}  // namespace

WorkerRegistry::WorkerRegistry(std::string node, RecordPublisher& publisher, WorkerView& view,
                               ProcessMonitor& monitor, std::uint64_t first_instance)
    : node_(std::move(node)),
      publisher_(publisher),
      view_(view),
      monitor_(monitor),
      next_instance_(first_instance) {}

WorkerRegistry::Worker* WorkerRegistry::find_live_worker(std::uint64_t instance) {
  const auto found = workers_.find(instance);
  return found == workers_.end() || found->second.record.has_ended() ? nullptr : &found->second;
}

void WorkerRegistry::restore_worker(WorkerRecord record, std::optional<ExitStatus> exit_status,
                                    Instant now) {
  if (workers_.contains(record.instance) || workers_.size() > kMaxLiveOnNode + kMaxEndedOnNode) {
    return;
  }
  next_instance_ = std::max(next_instance_, record.instance + 1);
  Worker& worker = workers_[record.instance];
  worker.record = std::move(record);
  worker.restored = true;
  worker.hung_at = now;
  if (exit_status && !worker.record.has_ended()) worker.record.mark_exited(*exit_status);
  if (worker.record.has_ended()) return finalize_worker(worker, now);

  if (worker.record.status == kExiting) worker.record.status = {};
  if (worker.record.pid == 0) schedule_wakeup(worker.finalize_at = now + kResumeTimeout);
  monitor_.watch_process(worker.record.instance, worker.record.pid);
  publish_worker(worker, Priority::kHigh, now);
}

// Process events.

void WorkerRegistry::on_process_exit(std::uint64_t instance, ExitStatus exit_status, Instant now) {
  Worker* worker = find_live_worker(instance);
  if (worker == nullptr) return;
  if (worker->wrapper_client != 0 && worker->record.pid != worker->wrapped_pid) {
    // Before Linux 6.15 the status is often unknown. The script knows, so its own exit decides.
    const bool has_failed = exit_status.is_known() && !exit_status.is_success();
    if (worker->owner_pid && !has_failed) return return_to_wrapper(*worker, now);
  } else if (worker->wrapper_client != 0 &&
             (!exit_status.is_known() || !worker->published ||
              (exit_status == kLoaderFailure && !worker->owner_pid))) {
    worker->exit_status = exit_status;
    return schedule_wakeup(worker->finalize_at = now + kWrapperReportTimeout);
  }
  worker->record.mark_exited(exit_status);
  finalize_worker(*worker, now);
}

// The owner was one command of a wrapped script, which is still running.
void WorkerRegistry::return_to_wrapper(Worker& worker, Instant now) {
  worker.owner_client = 0;
  worker.owner_pid.reset();
  worker.suspect_at = kNever;
  worker.progress = {};
  worker.record.pid = worker.wrapped_pid;
  worker.record.epid = 0;
  const Priority priority = worker.record.status == Status{} ? Priority::kLow : Priority::kHigh;
  worker.record.status = {};
  monitor_.watch_process(worker.record.instance, worker.wrapped_pid);
  publish_worker(worker, priority, now);
}

void WorkerRegistry::on_futex_owner_died(std::uint64_t instance, Instant now) {
  if (Worker* worker = find_live_worker(instance))
    schedule_wakeup(worker->suspect_at = now + kSuspectDelay);
}

void WorkerRegistry::on_process_survived(std::uint64_t instance, Instant now) {
  Worker* worker = find_live_worker(instance);
  if (worker == nullptr) return;
  worker->suspect_at = kNever;
  set_status(*worker, {}, now);
}

// Status changes.

void WorkerRegistry::publish_worker(Worker& worker, Priority priority, Instant now) {
  WorkerRecord& record = worker.record;
  if (record.status.is_live()) {
    record.end_time_us = 0;
  } else if (record.end_time_us == 0) {
    record.end_time_us = std::max(publisher_.get_cluster_time(), Duration(1us)) / 1us;
    worker.has_own_end_time = true;
  }
  std::uint64_t predecessor = 0;
  if (!std::exchange(worker.published, true)) {
    predecessor = std::exchange(names_[record.name], record.instance);
  }
  if (predecessor != 0) {
    WorkerRecord& previous = workers_.at(predecessor).record;
    previous.superseded = true;
    publisher_.put_record(previous, Priority::kLow);
  }
  publisher_.put_record(record, priority, predecessor);
  // Remote nodes first: their latency is higher.
  publisher_.flush_changes(view_.get_node_count(), now);
  view_.apply_local_record(record, !worker.restored, now);
}

void WorkerRegistry::follow_cluster_clock(Instant now) {
  const Instant origin = now - publisher_.get_cluster_time();
  const Instant previous_origin = std::exchange(cluster_clock_origin_, origin);
  // With peers, the clock was right until a suspend of this host stopped it.
  if (previous_origin < origin + kMinClockJump || view_.get_node_count() > 1) return;
  const std::uint64_t step_us = (previous_origin - origin) / 1us;
  total_clock_step_us_ += step_us;
  for (auto& [instance, worker] : workers_) {
    if (!worker.has_own_end_time || worker.record.end_time_us == 0) continue;
    worker.record.end_time_us += step_us;
    publisher_.put_record(worker.record, Priority::kHigh);
    if (!worker.record.superseded) view_.apply_local_record(worker.record, true, now);
  }
  publisher_.flush_changes(view_.get_node_count(), now);
}

void WorkerRegistry::set_status(Worker& worker, Status status, Instant now) {
  if (std::exchange(worker.record.status, status) != status)
    publish_worker(worker, Priority::kHigh, now);
}

// Requires that `worker.record` has its final status.
void WorkerRegistry::finalize_worker(Worker& worker, Instant now) {
  worker.suspect_at = worker.finalize_at = kNever;
  worker.ended_at = now;
  if (ExitStatus& status = worker.record.exit_status;
      status.get_signal() == SIGKILL && monitor_.was_oom_killed(worker.record.instance, now)) {
    status.kind = ExitStatus::Kind::kOomKill;
  }
  ended_.push_back(worker.record.instance);
  schedule_wakeup(now + kEvictionInterval);
  publish_worker(worker,
                 worker.record.status.state == State::kLeft ? Priority::kNormal : Priority::kHigh,
                 now);
  monitor_.unwatch_process(worker.record.instance);
}

void WorkerRegistry::evict_ended_workers(Instant now) {
  const auto evict_if = [&](const auto& should_evict) {
    std::size_t remaining_count = ended_.size();
    std::erase_if(ended_, [&](std::uint64_t instance) {
      const Worker& worker = workers_.at(instance);
      const auto name = names_.find(worker.record.name);
      const bool is_latest = name != names_.end() && name->second == instance;
      const bool retained =
          is_latest && view_.get_groups().should_retain(worker.record, now - kRetention);
      if (!should_evict(worker, retained, remaining_count > kMaxEndedOnNode * 7 / 8)) return false;
      if (is_latest) names_.erase(name);
      if (worker.ended_at + kRetention <= now) {
        publisher_.remove_record(instance);
      } else {
        publisher_.evict_record(worker.record, now + kRetention);
      }
      view_.remove_local_record(worker.record, now);
      workers_.erase(instance);
      --remaining_count;
      return true;
    });
  };
  const bool over_limit = ended_.size() > kMaxEndedOnNode;
  evict_if([&](const Worker& worker, bool retained, bool over_target) {
    return !retained && ((over_limit && over_target) || worker.ended_at + kRetention <= now);
  });
  if (ended_.size() > kMaxEndedOnNode) {
    evict_if([](const Worker&, bool, bool over_target) { return over_target; });
  }
  publisher_.expire_stubs(now);
  if (ended_.empty()) ended_.shrink_to_fit();
}

void WorkerRegistry::run_timers(Instant now) {
  if (now < next_deadline_) return;
  next_deadline_ = kNever;
  for (auto& [instance, worker] : workers_) {
    if (now >= worker.finalize_at) {
      worker.record.mark_exited(worker.exit_status);
      finalize_worker(worker, now);
    } else if (now >= worker.suspect_at) {
      worker.suspect_at = kNever;
      if (worker.record.status.is_live()) set_status(worker, kExiting, now);
    }
    schedule_wakeup(std::min(worker.suspect_at, worker.finalize_at));
  }
  evict_ended_workers(now);
  if (!ended_.empty() || publisher_.has_exit_stubs()) schedule_wakeup(now + kEvictionInterval);
}

}  // namespace rollcall::workers
