#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "codec/crypto/key_text.h"
#include "codec/table/worker_shared_state.h"
#include "membership/services/workers/worker_platform.h"
#include "tools/sim/agreement/simulated_group_platform.h"

namespace rollcall::sim {

// A host's processes and files, which outlive its agent. Process ids are never reused.
class SimulatedHost final : public workers::ProcessMonitor, public workers::WorkerStore {
 public:
  std::uint32_t start_process() { return ++last_pid_; }
  void end_process(std::uint32_t pid, workers::ExitStatus exit_status);
  // Empty while `pid` runs, and for pid 0, which is not visible.
  [[nodiscard]] std::optional<workers::ExitStatus> find_exit_status(std::uint32_t pid) const;
  // Ends every process, and empties /tmp.
  void power_off();

  // On disk.
  keys::Keyring key_file{Key{1}};
  AgreementFiles agreement_files;
  // In /tmp.
  std::vector<Bytes> worker_checkpoint;

  // By pid. While there are any, the agent samples them from its first local::UpdateWorker on.
  std::map<std::uint32_t, table::WorkerSharedState> shared_states;

  std::optional<int> agent_exit_status;  // of the last agent, if it exited by itself

 private:
  void set_registry(workers::WorkerRegistry& registry) override;
  void watch_process(std::uint64_t instance, std::uint32_t pid) override;
  void unwatch_process(std::uint64_t instance) override { watched_pids_.erase(instance); }
  std::optional<workers::ExitStatus> get_exit_status(std::uint64_t instance) override;
  [[nodiscard]] workers::StepSample read_steps(std::uint64_t instance) const override;
  void schedule_poll() override { sample_at_ = shared_states.empty() ? kNever : kDistantPast; }
  void sample_progress(Instant now);
  [[nodiscard]] Instant get_next_deadline() const override {
    return std::min(poll_at_, sample_at_);
  }
  void run_timers(Instant now) override;

  [[nodiscard]] std::vector<workers::RestoredWorker> load_workers() const override;
  void save_pages(const std::vector<Bytes>& pages) override { worker_checkpoint = pages; }

  std::uint32_t last_pid_ = 1'040'000;
  std::uint32_t last_pid_before_boot_ = last_pid_;
  std::map<std::uint32_t, workers::ExitStatus> exit_statuses_;
  workers::WorkerRegistry* registry_ = nullptr;
  std::map<std::uint64_t, std::uint32_t> watched_pids_;  // by instance
  Instant poll_at_ = kNever;
  Instant sample_at_ = kNever;
};

}  // namespace rollcall::sim
