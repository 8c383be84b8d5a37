#include "tools/sim/simulated_host.h"

#include <algorithm>
#include <utility>

#include "codec/workers/page.h"
#include "membership/services/workers/worker_registry.h"

namespace rollcall::sim {

using workers::ExitStatus;

void SimulatedHost::end_process(std::uint32_t pid, ExitStatus exit_status) {
  exit_statuses_.emplace(pid, exit_status);
  poll_at_ = kDistantPast;
}

std::optional<ExitStatus> SimulatedHost::find_exit_status(std::uint32_t pid) const {
  if (exit_statuses_.contains(pid)) return exit_statuses_.at(pid);
  return pid != 0 && pid <= last_pid_before_boot_ ? std::optional(ExitStatus{}) : std::nullopt;
}

void SimulatedHost::power_off() {
  last_pid_before_boot_ = last_pid_;
  worker_checkpoint.clear();
  agreement_files.reboot_host();
}

void SimulatedHost::set_registry(workers::WorkerRegistry& registry) {
  registry_ = &registry;
  watched_pids_.clear();
}

void SimulatedHost::watch_process(std::uint64_t instance, std::uint32_t pid) {
  watched_pids_[instance] = pid;
  if (find_exit_status(pid)) poll_at_ = kDistantPast;
}

std::optional<ExitStatus> SimulatedHost::get_exit_status(std::uint64_t instance) {
  return watched_pids_.contains(instance) ? find_exit_status(watched_pids_[instance])
                                          : std::nullopt;
}

workers::StepSample SimulatedHost::read_steps(std::uint64_t instance) const {
  const auto pid = watched_pids_.find(instance);
  if (pid == watched_pids_.end() || !shared_states.contains(pid->second)) return {};
  const table::WorkerSharedState& state = shared_states.at(pid->second);
  return {state.step, state.wait_sequence};
}

void SimulatedHost::sample_progress(Instant now) {
  constexpr Duration kSampleInterval = std::chrono::milliseconds(50);
  sample_at_ = now + kSampleInterval;
  for (const auto& [instance, pid] : watched_pids_) {
    if (!shared_states.contains(pid)) continue;
    table::WorkerSharedState& state = shared_states.at(pid);
    const workers::ProgressSample sample{std::chrono::milliseconds(state.promise_ms),
                                         state.has_progressed.exchange(0) != 0,
                                         read_steps(instance)};
    registry_->on_progress_sample(instance, sample, kSampleInterval, now);
  }
}

void SimulatedHost::run_timers(Instant now) {
  if (now >= sample_at_) sample_progress(now);
  if (std::exchange(poll_at_, kNever) == kNever) return;
  for (const auto& [instance, pid] : auto(watched_pids_)) {
    if (const std::optional<ExitStatus> exit_status = find_exit_status(pid)) {
      watched_pids_.erase(instance);
      registry_->on_process_exit(instance, *exit_status, now);
    }
  }
}

// The kernel keeps no exit status for a process that was reaped while no agent ran.
std::vector<workers::RestoredWorker> SimulatedHost::load_workers() const {
  std::vector<workers::RestoredWorker> restored;
  for (const Bytes& page : worker_checkpoint) {
    for (const workers::WorkerRecord& record : workers::decode_page(page).value().records) {
      if (record.is_stub()) continue;
      restored.push_back(
          {record, find_exit_status(record.pid) ? std::optional(ExitStatus{}) : std::nullopt});
    }
  }
  std::ranges::sort(restored, {}, [](const auto& worker) { return worker.record.instance; });
  return restored;
}

}  // namespace rollcall::sim
