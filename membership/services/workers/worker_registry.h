#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "membership/services/service.h"
#include "membership/services/workers/record_publisher.h"
#include "membership/services/workers/validation.h"
#include "membership/services/workers/worker_platform.h"
#include "membership/services/workers/worker_view.h"

namespace rollcall::workers {

// This node's workers: turns requests and process events into records for the slot table and view.
//
// A worker may have a wrapper, which started its process and reports its exit status, and an owner,
// the process that registered through the library. A closed connection does not imply an exit: a
// forked child may hold it open, and a running program may close it.
class WorkerRegistry {
 public:
  // Instance numbers start at `first_instance`.
  WorkerRegistry(std::string node, RecordPublisher& publisher, WorkerView& view,
                 ProcessMonitor& monitor, std::uint64_t first_instance);

  // Client requests, in worker_registry_requests.cc.
  local::Response register_worker(const agent::Caller& caller, local::RegisterWorker request,
                                  Instant now);
  local::Response update_worker(agent::ClientId client, const local::UpdateWorker& request,
                                Instant now);
  local::Response end_worker(agent::ClientId client, const local::EndWorker& request, Instant now);
  void on_disconnect(agent::ClientId client, Instant now);

  // Restores a worker from the checkpoint. `exit_status` is set if its process has since exited.
  void restore_worker(WorkerRecord record, std::optional<ExitStatus> exit_status, Instant now);

  // Process events.
  void on_process_exit(std::uint64_t instance, ExitStatus exit_status, Instant now);
  // The process is exiting or calling exec.
  void on_futex_owner_died(std::uint64_t instance, Instant now);
  void on_process_survived(std::uint64_t instance, Instant now);

  // Promises, steps and waits, in worker_registry_progress.cc.
  struct GroupWorker {
    const WorkerRecord& record;
    ProgressTracker& progress;
    bool is_waiting = false;  // a stopped process is not
    Instant hung_at;          // valid while it is hung
  };
  using GroupVisitor = std::function<void(const GroupWorker&)>;

  // `elapsed` is the time that the agent has run since the previous sample.
  void on_progress_sample(std::uint64_t instance, const ProgressSample& sample, Duration elapsed,
                          Instant now);
  local::Response report_progress(const agent::Caller& caller,
                                  const local::ReportProgress& request);
  [[nodiscard]] bool is_hung(std::uint64_t instance) const;
  // Reads the steps of each live or hung worker that has a rank or has published any.
  void visit_group(std::string_view group, const GroupVisitor& visitor, Instant now);
  // The groups with an overdue waiting worker, each with the shortest promise of those.
  std::map<std::string, Duration> take_due_reviews() { return std::exchange(due_reviews_, {}); }
  [[nodiscard]] bool has_due_reviews() const { return !due_reviews_.empty(); }

  // The cluster clock jumps forward on contact with an older cluster, as after an agent's restart.
  // This moves the end times that were read from the earlier clock with it.
  void follow_cluster_clock(Instant now);
  // The sum of those jumps.
  [[nodiscard]] std::uint64_t get_total_clock_step_us() const { return total_clock_step_us_; }

  [[nodiscard]] Instant get_next_deadline() const { return next_deadline_; }
  void run_timers(Instant now);

  [[nodiscard]] bool has_live_workers() const { return workers_.size() > ended_.size(); }

 private:
  static constexpr Status kExiting{State::kSuspect, Reason::kExited};
  static constexpr Status kHungStatus{State::kFailed, Reason::kHung};

  struct Worker {
    static constexpr uid_t kAnyUser = uid_t(-1);

    WorkerRecord record;
    uid_t uid = kAnyUser;
    agent::ClientId wrapper_client = 0;
    agent::ClientId owner_client = 0;
    std::uint32_t wrapped_pid = 0;
    std::optional<std::uint32_t> owner_pid;
    std::string owner_program;
    bool published = false;  // a wrapped program whose exec fails never joins
    bool restored = false;
    bool has_own_end_time = false;        // set by this agent, and not restored
    std::uint64_t previous_instance = 0;  // under which its owner registered, if detached since

    Instant suspect_at = kNever;   // set when the exit futex fires
    Instant finalize_at = kNever;  // when `exit_status` applies without a wrapper report
    ExitStatus exit_status;
    ProgressTracker progress;
    Instant hung_at = kDistantPast;
    Instant ended_at = kNever;
  };

  Worker* find_live_worker(std::uint64_t instance);
  Worker* find_by_client(agent::ClientId client);
  Worker* find_takeover_target(const agent::Caller& caller, const local::RegisterWorker& request);
  OptionalError check_conflicts(const WorkerRecord& record, Instant now);
  OptionalError reserve_node_capacity(Instant now);
  [[nodiscard]] OptionalError check_cluster_capacity(const WorkerRecord& record) const;
  std::string generate_unique_name(std::string_view program, std::uint32_t pid) const;
  void attach_client(Worker& worker, const agent::Caller& caller,
                     const local::RegisterWorker& request);
  local::Registered make_response(const Worker& worker) const;

  void publish_worker(Worker& worker, Priority priority, Instant now);
  void set_status(Worker& worker, Status status, Instant now);
  void finalize_worker(Worker& worker, Instant now);
  void return_to_wrapper(Worker& worker, Instant now);
  void detach_owner(Worker& worker, Instant now);
  void evict_ended_workers(Instant now);
  void schedule_wakeup(Instant deadline) { next_deadline_ = std::min(next_deadline_, deadline); }

  std::string node_;
  RecordPublisher& publisher_;
  WorkerView& view_;
  ProcessMonitor& monitor_;
  std::uint64_t next_instance_;
  std::map<std::uint64_t, Worker> workers_;
  std::vector<std::uint64_t> ended_;            // oldest first
  std::map<std::string, std::uint64_t> names_;  // the latest instance of each name
  std::map<agent::ClientId, std::uint64_t> clients_;
  std::map<std::string, Duration> due_reviews_;
  Instant next_deadline_ = kNever;
  Instant cluster_clock_origin_ = kDistantPast;
  std::uint64_t total_clock_step_us_ = 0;
};

}  // namespace rollcall::workers
