#include "membership/host/kernel_process_monitor.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <system_error>
#include <vector>

#include "membership/host/process_info.h"

namespace rollcall::workers {
namespace {

using namespace std::chrono_literals;
using table::WorkerSharedState;

// Poll interval without a pidfd, and the upper bound for a process with a progress timeout.
constexpr Duration kMaxPollInterval = 100ms;
constexpr int kPollsPerProgressTimeout = 8;
// A process that is not exiting this long after its exit futex fired has called exec.
constexpr Duration kExecTimeout = 500ms;
constexpr Duration kNoPoll = Duration::max();

bool is_readable(const Descriptor& descriptor) {
  pollfd poll_fd{.fd = descriptor.get(), .events = POLLIN};
  return ::poll(&poll_fd, 1, 0) > 0;
}

}  // namespace

KernelProcessMonitor::~KernelProcessMonitor() {
  while (!processes_.empty()) unwatch_process(processes_.begin()->first);
  if (event_fd_) poller_.unwatch_descriptor(event_fd_->get());
}

void KernelProcessMonitor::watch_process(std::uint64_t instance, std::uint32_t pid) {
  remove_process(instance);
  if (wrapper_states_.contains(instance)) schedule_poll();
  Process& process = processes_[instance];
  process.pid = pid;
  process.watch_start_ticks = get_boot_ticks();
  if (pid == 0) return;
  oom_detector_.watch_process(instance, pid);
  process.pidfd = open_pidfd(pid);
  if (!process.pidfd) return schedule_poll();
  poller_.watch_descriptor(process.pidfd.get(), [this, instance](Instant now) {
    const std::optional<ExitStatus> exit_status = get_exit_status(instance);
    if (exit_status) report_exit(instance, *exit_status, now);
  });
}

void KernelProcessMonitor::unwatch_process(std::uint64_t instance) {
  remove_process(instance);
  wrapper_states_.erase(instance);
}

void KernelProcessMonitor::remove_process(std::uint64_t instance) {
  oom_detector_.unwatch_process(instance);
  const auto extracted = processes_.extract(instance);
  if (!extracted.empty() && extracted.mapped().pidfd)
    poller_.unwatch_descriptor(extracted.mapped().pidfd.get());
}

void KernelProcessMonitor::move_watch(std::uint64_t instance, std::uint64_t new_instance,
                                      std::uint32_t pid) {
  watch_process(new_instance, pid);
  if (const auto found = processes_.find(instance); found != processes_.end()) {
    processes_.at(new_instance).exit_futex = std::move(found->second.exit_futex);
  }
  unwatch_process(instance);
}

bool KernelProcessMonitor::is_forked_copy(std::uint32_t pid) const {
  const std::optional<ProcessStat> stat = read_stat(pid);
  return stat && stat->is_forked_copy;
}

// `run --exclusive` has a guard process between itself and its program.
bool KernelProcessMonitor::is_wrapped_by(std::uint32_t pid, std::uint32_t wrapper_pid) const {
  std::optional<ProcessStat> stat = read_stat(pid);
  if (stat && stat->parent_pid != wrapper_pid) stat = read_stat(stat->parent_pid);
  return stat && stat->parent_pid == wrapper_pid;
}

void KernelProcessMonitor::attach_shared_state(std::uint64_t instance, const Descriptor& page) {
  const auto found = processes_.find(instance);
  if (found == processes_.end()) return;
  if (!event_fd_) {
    Descriptor event_fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!event_fd) throw std::system_error(errno, std::generic_category(), "cannot create eventfd");
    event_fd_ = std::make_shared<const Descriptor>(std::move(event_fd));
    poller_.watch_descriptor(event_fd_->get(), [this](Instant now) { on_futex_event(now); });
  }
  found->second.exit_futex = ExitFutex::start_monitoring(page, found->second.pid, event_fd_);
  if (found->second.exit_futex && found->second.exit_futex->get_shared_state().promise_ms != 0)
    schedule_poll();
}

void KernelProcessMonitor::attach_wrapper_state(std::uint64_t instance, const Descriptor& page) {
  if (!processes_.contains(instance)) return;
  table::MemoryMapping& mapping =
      wrapper_states_.try_emplace(instance, sizeof(WorkerSharedState)).first->second;
  if (!mapping.attach_memfd(page.get(), true)) {
    wrapper_states_.erase(instance);
  } else if (mapping.get_object<WorkerSharedState>().promise_ms != 0) {
    schedule_poll();
  }
}

std::array<WorkerSharedState*, 2> KernelProcessMonitor::get_shared_states(
    std::uint64_t instance) const {
  const auto process = processes_.find(instance);
  const auto wrapper = wrapper_states_.find(instance);
  const bool has_library = process != processes_.end() && process->second.exit_futex;
  return {has_library ? &process->second.exit_futex->get_shared_state() : nullptr,
          wrapper != wrapper_states_.end() ? &wrapper->second.get_object<WorkerSharedState>()
                                           : nullptr};
}

// Each field is the library's once that has published it: a script may number the steps of a
// program that only marks its waits.
StepSample KernelProcessMonitor::read_steps(std::uint64_t instance) const {
  StepSample steps;
  for (const WorkerSharedState* state : get_shared_states(instance)) {
    if (state == nullptr) continue;
    if (steps.step == 0) steps.step = state->step;
    if (steps.wait_sequence == 0) steps.wait_sequence = state->wait_sequence;
  }
  return steps;
}

bool KernelProcessMonitor::write_steps(std::uint64_t instance, std::optional<std::uint64_t> step,
                                       bool is_waiting) {
  const auto [library, wrapper] = get_shared_states(instance);
  if (wrapper == nullptr) return false;
  wrapper->mark_progress();
  for (WorkerSharedState* state : {wrapper, library}) {
    if (state == nullptr) continue;
    if (step && (state == wrapper || state->step != 0)) state->set_step(*step);
    if (state == wrapper || state->wait_sequence != 0) state->set_waiting(is_waiting);
  }
  return true;
}

bool KernelProcessMonitor::is_stopped(std::uint64_t instance) const {
  const auto found = processes_.find(instance);
  return found != processes_.end() &&
         read_stat(found->second.pid).value_or(ProcessStat{}).is_stopped;
}

std::optional<ExitStatus> KernelProcessMonitor::get_exit_status(std::uint64_t instance) {
  const auto found = processes_.find(instance);
  return found == processes_.end() ? std::nullopt : poll_exit_status(found->second);
}

std::optional<ExitStatus> KernelProcessMonitor::poll_exit_status(const Process& process) {
  if (process.pid == 0 || (process.pidfd && !is_readable(process.pidfd))) return std::nullopt;
  const std::optional<ProcessStat> stat = read_stat(process.pid);
  const bool is_same_process = stat && stat->start_ticks <= process.watch_start_ticks;
  if (!process.pidfd && (stat ? is_same_process && !stat->ended : is_pid_in_use(process.pid)))
    return std::nullopt;

  if (is_same_process && stat->exit_status.is_known()) return stat->exit_status;
  const ExitStatus reaped = get_reaped_status(process.pidfd);
  if (reaped.is_known() || !process.exit_futex) return reaped;
  const ExitStatus observed = process.exit_futex->get_exit_status();
  return observed.is_known() ? observed : process.exit_futex->get_reported_status();
}

void KernelProcessMonitor::report_exit(std::uint64_t instance, ExitStatus exit_status,
                                       Instant now) {
  // Report first, for latency. Extract beforehand, since the registry may add a new watch.
  const auto extracted = processes_.extract(instance);
  registry_->on_process_exit(instance, exit_status, now);
  if (extracted.mapped().pidfd) poller_.unwatch_descriptor(extracted.mapped().pidfd.get());
}

void KernelProcessMonitor::on_futex_event(Instant now) {
  eventfd_t count = 0;
  ::eventfd_read(event_fd_->get(), &count);
  std::vector<std::pair<std::uint64_t, ExitStatus>> ended;
  for (auto& [instance, process] : processes_) {
    if (!process.exit_futex || !process.exit_futex->has_owner_died()) continue;
    if (process.exit_futex->get_exit_status().is_known()) {
      ended.emplace_back(instance, process.exit_futex->get_exit_status());
    } else if (process.owner_died_at == kNever) {
      process.owner_died_at = now;
      next_poll_at_ = std::min(next_poll_at_, now + kExecTimeout);
      registry_->on_futex_owner_died(instance, now);
    }
  }
  for (const auto& [instance, exit_status] : ended) report_exit(instance, exit_status, now);
}

Duration KernelProcessMonitor::poll_process(std::uint64_t instance, Duration elapsed, Instant now) {
  Process& process = processes_.at(instance);
  const bool polled = process.pid != 0 && !process.pidfd;
  if (process.owner_died_at != kNever) {
    if (process.pid == 0) return kNoPoll;
    if (now < process.owner_died_at + (polled ? kMaxPollInterval : kExecTimeout))
      return kMaxPollInterval;
  }
  if (const std::optional<ExitStatus> exit_status =
          polled ? poll_exit_status(process) : std::nullopt) {
    report_exit(instance, *exit_status, now);
    return kMaxPollInterval;
  }
  if (process.owner_died_at != kNever) {
    if (const std::optional<ProcessStat> stat = read_stat(process.pid); stat && !stat->exiting) {
      process.exit_futex.reset();
      process.owner_died_at = kNever;
      registry_->on_process_survived(instance, now);
    }
    return kMaxPollInterval;
  }
  // A wrapper without a promise says nothing of a restored worker whose library has one.
  const auto [library, wrapper] = get_shared_states(instance);
  if (library != nullptr || (wrapper != nullptr && wrapper->promise_ms != 0)) {
    ProgressSample sample{.steps = read_steps(instance)};
    for (WorkerSharedState* state : {library, wrapper}) {
      if (state == nullptr) continue;
      sample.has_progressed |= state->has_progressed.exchange(0) != 0;
      const std::uint32_t promise_ms = state->promise_ms;
      if (promise_ms != 0 && sample.promise == Duration{})
        sample.promise = std::chrono::milliseconds(std::max(promise_ms, table::kMinPromiseMs));
    }
    registry_->on_progress_sample(instance, sample, elapsed, now);
    if (sample.promise != Duration{})
      return std::min(sample.promise / kPollsPerProgressTimeout, kMaxPollInterval);
  }
  return polled ? kMaxPollInterval : kNoPoll;
}

void KernelProcessMonitor::run_timers(Instant now) {
  oom_detector_.run_timers(now);
  if (now < next_poll_at_) return;
  // If the agent was paused, the workers may have been too, as in a suspended job.
  const Instant last_poll_at = pauses_.get_last_run_time();
  const Duration elapsed =
      now - last_poll_at - pauses_.measure_pause(now, last_poll_at + 2 * poll_interval_);
  next_poll_at_ = kNever;
  Duration interval = kNoPoll;
  for (auto next = processes_.begin(); next != processes_.end();) {
    const std::uint64_t instance = next->first;
    interval = std::min(interval, poll_process(instance, elapsed, now));
    next = processes_.upper_bound(instance);
  }
  poll_interval_ = interval == kNoPoll ? Duration::zero() : interval;
  if (interval != kNoPoll) next_poll_at_ = std::min(next_poll_at_, now + interval);
}

}  // namespace rollcall::workers
