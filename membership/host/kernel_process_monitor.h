#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <memory>

#include "codec/base/pause_detector.h"
#include "membership/host/exit_futex.h"
#include "membership/host/oom/oom_detector.h"
#include "membership/services/workers/worker_registry.h"
#include "transport/os/memory_mapping.h"

namespace rollcall::workers {

// Monitors the processes of this node's workers, and reports exits and progress to the registry.
class KernelProcessMonitor final : public ProcessMonitor {
 public:
  // How the event loop reports that a descriptor is readable. Unwatch one before closing it.
  struct Poller {
    std::function<void(int descriptor, std::function<void(Instant)> on_readable)> watch_descriptor;
    std::function<void(int descriptor)> unwatch_descriptor;
  };

  explicit KernelProcessMonitor(Poller poller) : poller_(std::move(poller)) {}
  ~KernelProcessMonitor() override;
  KernelProcessMonitor(const KernelProcessMonitor&) = delete;
  KernelProcessMonitor& operator=(const KernelProcessMonitor&) = delete;

  void set_registry(WorkerRegistry& registry) override { registry_ = &registry; }
  void watch_process(std::uint64_t instance, std::uint32_t pid) override;
  void unwatch_process(std::uint64_t instance) override;
  void move_watch(std::uint64_t instance, std::uint64_t new_instance, std::uint32_t pid) override;
  [[nodiscard]] bool is_forked_copy(std::uint32_t pid) const override;
  std::optional<ExitStatus> get_exit_status(std::uint64_t instance) override;
  [[nodiscard]] bool is_wrapped_by(std::uint32_t pid, std::uint32_t wrapper_pid) const override;
  bool was_oom_killed(std::uint64_t instance, Instant now) override {
    return oom_detector_.was_oom_killed(instance, now);
  }
  void attach_shared_state(std::uint64_t instance, const Descriptor& page) override;
  void attach_wrapper_state(std::uint64_t instance, const Descriptor& page) override;
  [[nodiscard]] StepSample read_steps(std::uint64_t instance) const override;
  bool write_steps(std::uint64_t instance, std::optional<std::uint64_t> step,
                   bool is_waiting) override;
  [[nodiscard]] bool is_stopped(std::uint64_t instance) const override;
  void schedule_poll() override { next_poll_at_ = {}; }

  [[nodiscard]] Instant get_next_deadline() const override {
    return std::min(next_poll_at_, oom_detector_.get_next_deadline());
  }
  void run_timers(Instant now) override;

 private:
  struct Process {
    std::uint32_t pid = 0;
    std::uint64_t watch_start_ticks = 0;  // a later start time means that the pid was reused
    Descriptor pidfd;
    std::unique_ptr<ExitFutex> exit_futex;
    Instant owner_died_at = kNever;
  };

  static std::optional<ExitStatus> poll_exit_status(const Process& process);
  void remove_process(std::uint64_t instance);
  // The library's page and the wrapper's, each of which may be null.
  [[nodiscard]] std::array<table::WorkerSharedState*, 2> get_shared_states(
      std::uint64_t instance) const;
  void report_exit(std::uint64_t instance, ExitStatus exit_status, Instant now);
  void on_futex_event(Instant now);
  // Returns the delay until the next poll, or kNoPoll.
  Duration poll_process(std::uint64_t instance, Duration elapsed, Instant now);

  Poller poller_;
  OomDetector oom_detector_{poller_.watch_descriptor, poller_.unwatch_descriptor};
  WorkerRegistry* registry_ = nullptr;
  std::map<std::uint64_t, Process> processes_;
  std::map<std::uint64_t, table::MemoryMapping> wrapper_states_;
  std::shared_ptr<const Descriptor> event_fd_;
  Instant next_poll_at_ = kNever;
  PauseDetector pauses_{Duration{}};
  Duration poll_interval_{};
};

}  // namespace rollcall::workers
