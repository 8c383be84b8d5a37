#pragma once

#include "tools/sim/agreement/client_process.h"

namespace rollcall::sim {

// Runs one group with a rank for each host and two more, its spares, and the holders of two locks.
// An operation starts or kills one of those processes.
class AgreementWorkload final : public ServiceChecker {
 public:
  AgreementWorkload(SimulationContext& context, std::uint64_t seed)
      : context_(context), random_(seed) {}

  // Starts each rank that no running process has claimed, on the hosts with an agent in turn.
  // describe_incorrect_view() then requires progress from this moment on.
  void start_ranks();
  // Call it after a host without an agent has lost power.
  void record_ends();
  [[nodiscard]] const AgreementHistory& get_history() const { return history_; }

  void run_operation(HostId host, std::uint32_t parameter) override;
  void on_agent_started(HostId host) override;
  void on_agent_ended(HostId host) override;
  void check_event(HostId observer, const local::Event& event) override {
    monitor_.record_event(observer, event);
  }
  [[nodiscard]] std::string describe_incorrect_view() const override;

 private:
  [[nodiscard]] std::uint32_t get_group_size() const { return context_.nodes.size() + 2; }
  void start_worker(HostId host, std::optional<Rank> rank);

  SimulationContext& context_;
  std::mt19937_64 random_;
  QuorumMonitor monitor_{context_};
  AgreementHistory history_{context_, monitor_};
  ClientProcess::Environment environment_{context_, history_, random_};
  std::deque<WorkerProcess> workers_;
  std::deque<LockProcess> lock_holders_;
  Instant progress_since_{};
};

}  // namespace rollcall::sim
