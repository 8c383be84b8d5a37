#pragma once

#include <limits>
#include <map>
#include <string>
#include <vector>

#include "membership/services/groups/state/replicated_state.h"
#include "membership/services/journal/backlog.h"
#include "membership/services/journal/event_converter.h"
#include "membership/services/journal/journal_store.h"
#include "membership/services/journal/stderr_selector.h"
#include "membership/services/platform.h"
#include "membership/services/service.h"
#include "membership/services/workers/worker_registry.h"

namespace rollcall::journal {

// Records the cluster's failures and epochs. The writers are the first kWriterCount alive nodes by
// name, which each node decides from its own view. Add this service last, so that no client's event
// waits for it.
class JournalService final : public agent::Service {
 public:
  static constexpr std::size_t kWriterCount = 3;

  struct Dependencies {
    agent::ServiceHost& host;
    const agent::Platform& platform;
    const agent::NodeView& nodes;
    const workers::WorkerView& workers;
    const workers::WorkerRegistry& registry;
    const groups::ReplicatedState& groups;
    JournalStore& store;
  };

  explicit JournalService(const Dependencies& dependencies)
      : dependencies_(dependencies),
        converter_(dependencies.host.get_engine(), dependencies.nodes, dependencies.workers) {}

  [[nodiscard]] Instant get_next_deadline() const override;
  void run_timers(Instant now) override;
  void handle_event(agent::Event& event, Instant now) override;
  bool handle_request(const agent::Caller& caller, const local::Request& request,
                      Instant now) override;
  void observe_event(const local::Event& event, Instant now) override;
  void report_status(agent::StatusSnapshot& snapshot) const override;

 private:
  [[nodiscard]] const std::string& get_own_name() const {
    return dependencies_.host.get_config().name;
  }
  [[nodiscard]] Duration get_cluster_time(Instant now) const {
    return dependencies_.host.get_engine().get_cluster_time(now);
  }
  void schedule_run(Instant time) { run_at_ = std::min(run_at_, time); }

  [[nodiscard]] std::vector<std::string_view> list_writers() const;
  [[nodiscard]] Duration get_activation_delay() const;
  void update_role(Instant now);
  void start_writing(Instant now);

  void add_frames(ByteView frames, Duration max_delay, Instant now);
  void record_failure(const MemberRecord& record, ByteView frame, Instant now);
  void record_clock_step(Instant now);
  void record_epochs(Instant now);
  void send_stderr(const StderrRecord& record, Instant now);
  void flush_frames(Instant now);
  void log_store_error();

  Dependencies dependencies_;
  EventConverter converter_;
  StderrSelector stderr_selector_;
  Instant run_at_ = kNever;
  Instant error_check_at_ = kNever;
  Instant refresh_at_ = kNever;
  std::string logged_error_;

  bool is_writer_ = false;
  bool was_standby_ = false;  // other nodes have been the writers
  bool is_leaving_ = false;
  Instant eligible_since_ = kNever;

  Bytes unflushed_frames_;
  Backlog backlog_;
  // Kept for the agent's lifetime, so that the first failure outlives all the writers of its time.
  Bytes first_failure_frame_;
  std::uint64_t first_failure_time_us_ = std::numeric_limits<std::uint64_t>::max();
  bool has_lost_records_ = false;
  ClockRecord last_clock_record_;
  std::uint64_t total_clock_step_us_ = 0;  // as recorded

  std::uint64_t group_state_version_ = 0;
  std::map<std::string, std::uint64_t> epoch_numbers_;  // as recorded, by group
};

}  // namespace rollcall::journal
