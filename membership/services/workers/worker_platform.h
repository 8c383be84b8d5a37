#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codec/base/bytes.h"
#include "codec/base/time.h"
#include "codec/workers/record.h"
#include "membership/services/workers/progress_tracker.h"
#include "transport/local/table_writer.h"
#include "transport/os/descriptor.h"

namespace rollcall::workers {

class WorkerRegistry;

// Monitors the processes of this node's workers. It reports to the registry from run_timers(), or
// inside Sidecar::run_action, and never from its other methods.
class ProcessMonitor {
 public:
  virtual ~ProcessMonitor() = default;

  virtual void set_registry(WorkerRegistry& registry) = 0;
  // Replaces any earlier watch of `instance`. A `pid` of 0 means that the process is not visible.
  virtual void watch_process(std::uint64_t instance, std::uint32_t pid) = 0;
  virtual void unwatch_process(std::uint64_t instance) = 0;
  // Continues the watch of `instance`, whose process is `pid`, under `new_instance`.
  virtual void move_watch(std::uint64_t instance, std::uint64_t new_instance, std::uint32_t pid) {
    unwatch_process(instance);
    watch_process(new_instance, pid);
  }
  // Polls immediately. Empty if the process is running or not visible.
  virtual std::optional<ExitStatus> get_exit_status(std::uint64_t instance) = 0;
  [[nodiscard]] virtual bool is_wrapped_by(std::uint32_t /*pid*/,
                                           std::uint32_t /*wrapper_pid*/) const {
    return true;
  }
  // Whether the process has not called exec since its fork.
  [[nodiscard]] virtual bool is_forked_copy(std::uint32_t /*pid*/) const { return false; }
  // For an instance that ended by SIGKILL, before unwatch_process(). False unless it is certain.
  virtual bool was_oom_killed(std::uint64_t /*instance*/, Instant /*now*/) { return false; }

  // `page` holds the WorkerSharedState of a watched instance. Throws std::system_error.
  virtual void attach_shared_state(std::uint64_t /*instance*/, const Descriptor& /*page*/) {}
  // The same for the page of its wrapper, which lasts until unwatch_process().
  virtual void attach_wrapper_state(std::uint64_t /*instance*/, const Descriptor& /*page*/) {}
  [[nodiscard]] virtual StepSample read_steps(std::uint64_t /*instance*/) const { return {}; }
  // Records progress for the worker. Returns false if it has no wrapper's page.
  virtual bool write_steps(std::uint64_t /*instance*/, std::optional<std::uint64_t> /*step*/,
                           bool /*is_waiting*/) {
    return false;
  }
  // Whether a signal or a debugger has stopped the process.
  [[nodiscard]] virtual bool is_stopped(std::uint64_t /*instance*/) const { return false; }
  // Call when a progress timeout may have changed.
  virtual void schedule_poll() {}
  [[nodiscard]] virtual Instant get_next_deadline() const { return kNever; }
  virtual void run_timers(Instant /*now*/) {}
};

struct RestoredWorker {
  WorkerRecord record;
  std::optional<ExitStatus> exit_status;  // set if the process has exited
};

// Keeps this node's workers across a restart of the agent. Saving never blocks.
class WorkerStore {
 public:
  virtual ~WorkerStore() = default;

  // The previous agent's workers, oldest first.
  [[nodiscard]] virtual std::vector<RestoredWorker> load_workers() const = 0;
  virtual void save_pages(const std::vector<Bytes>& pages) = 0;
};

// What the worker service needs of the operating system, real or simulated. All of it outlives the
// service, and serves no second one.
struct WorkerPlatform {
  ProcessMonitor& monitor;
  WorkerStore& store;
  table::TableWriter& table;
};

}  // namespace rollcall::workers
