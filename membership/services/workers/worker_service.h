#pragma once

#include "codec/base/pause_detector.h"
#include "membership/services/platform.h"
#include "membership/services/service.h"
#include "membership/services/workers/worker_platform.h"
#include "membership/services/workers/worker_registry.h"

namespace rollcall::workers {

// The workers of this node and of all others, and the table that clients' checks read.
class WorkerService final : public agent::Service, public WorkerSource {
 public:
  WorkerService(agent::ServiceHost& host, const agent::WallClock& wall_clock,
                const WorkerPlatform& platform);
  ~WorkerService() override;

  [[nodiscard]] Instant get_next_deadline() const override;
  void run_timers(Instant now) override;
  void handle_event(agent::Event& event, Instant now) override;
  bool handle_request(const agent::Caller& caller, const local::Request& request,
                      Instant now) override;
  void observe_event(const local::Event& event, Instant now) override;
  void report_status(agent::StatusSnapshot& snapshot) const override {
    snapshot.report.workers = view_.get_state_counts();
  }

  void list_workers(std::string_view node, const MemberVisitor& visitor) const override {
    view_.list_workers(node, visitor);
  }
  [[nodiscard]] std::optional<GroupRank> list_missing_ranks(
      const GroupRank& from, const MemberVisitor& visitor) const override {
    return view_.get_groups().list_missing_ranks(from, visitor);
  }
  [[nodiscard]] const GroupTracker& get_groups() const { return view_.get_groups(); }
  [[nodiscard]] const WorkerView& get_view() const { return view_; }
  WorkerRegistry& get_registry() { return registry_; }

 private:
  void handle_own_change(const NodeRecord& node, Instant now);
  void handle_page(const agent::SlotUpdated& update, Instant now);
  local::Response register_worker(const agent::Caller& caller, local::RegisterWorker request,
                                  Instant now);
  local::Response forget_worker(std::string_view name, Instant now);
  [[nodiscard]] Instant get_checkpoint_deadline() const;
  void renew_lease(Instant now);
  void log_warning(std::string_view line) {
    host_.get_log().write_line(agent::LogCategory::kWarning, line);
  }

  agent::ServiceHost& host_;
  WorkerPlatform platform_;
  table::Table& table_ = platform_.table.get_table();
  const std::string& name_ = host_.get_config().name;
  bool has_restored_workers_ = false;
  TableIndex index_{platform_.table};
  WorkerView view_;
  RecordPublisher publisher_{host_};
  WorkerRegistry registry_;
  std::uint64_t checkpointed_count_ = 0;
  Instant checkpointed_at_{};

  std::optional<PauseDetector> lease_pauses_;  // no lease is needed until a client maps the table
  Instant lease_resume_at_{};
  Instant rejoin_at_ = kNever;
  bool has_logged_bad_page_ = false;
  bool was_table_incomplete_ = false;
};

}  // namespace rollcall::workers
