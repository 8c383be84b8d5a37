#pragma once

#include "codec/table/layout.h"
#include "membership/services/groups/agreement.h"
#include "membership/services/groups/service/engine_adapter.h"
#include "membership/services/groups/service/group_platform.h"
#include "membership/services/workers/group_tracker.h"

namespace rollcall::groups {

// Epochs, `agree`, spares and locks: connects an Agreement to the engine, the workers' events and
// the clients. It acts in run_timers(), so that SWIM's events never wait for it.
class GroupService final : public agent::Service, private Host {
 public:
  struct Dependencies {
    agent::ServiceHost& host;
    agent::Platform& platform;
    GroupPlatform& group_platform;
    agent::ClientConnections& clients;
    // A large simulation omits these three, and has a pool.
    const agent::NodeView* nodes = nullptr;
    table::Table* table = nullptr;
    const workers::GroupTracker* worker_groups = nullptr;
    std::shared_ptr<StatePool> state_pool;
  };

  GroupService(const Dependencies& dependencies, std::uint64_t entropy, Instant now);

  [[nodiscard]] Instant get_next_deadline() const override;
  void run_timers(Instant now) override;
  void handle_event(agent::Event& event, Instant now) override;
  bool handle_request(const agent::Caller& caller, const local::Request& request,
                      Instant now) override;
  void observe_event(const local::Event& event, Instant now) override;
  void report_status(agent::StatusSnapshot& snapshot) const override;

  [[nodiscard]] const Context& get_context() const { return agreement_.get_context(); }

 private:
  void send_response(RequestKey key, const local::Response& response) override;
  [[nodiscard]] bool is_client_congested(std::uint64_t client) const override;
  void set_epoch_number(std::uint32_t slot, std::uint64_t number) override;
  void watch_process(std::uint64_t claim_id) override;
  void unwatch_process(std::uint64_t claim_id) override;
  [[nodiscard]] Duration read_boot_clock() const override;
  [[nodiscard]] std::string get_own_address() const override;
  [[nodiscard]] NodeId get_node_id(std::string_view name) const override;
  [[nodiscard]] bool has_suspect_nodes() const override { return adapter_.has_suspect_nodes(); }
  [[nodiscard]] RankStatus get_rank_status(std::string_view group,
                                           std::uint32_t rank) const override;
  [[nodiscard]] Duration get_launch_timeout(std::string_view group) const override;
  [[nodiscard]] StorageStatus get_storage_status() const override;

  consensus::Settings attach_platform(std::uint64_t entropy);
  void handle_node_change(const agent::NodeChanged& changed);
  void handle_message(NodeId sender, ByteView bytes);
  [[nodiscard]] bool is_in_use() const;
  // Makes run_timers() due at once.
  void schedule_run();
  void log_quorum_change();

  Dependencies dependencies_;
  Instant now_;  // of the current call
  Instant deadline_ = kDistantPast;
  pid_t caller_pid_ = 0;  // during handle_request
  std::uint64_t malformed_count_ = 0;
  bool was_in_use_ = false;
  bool was_blocked_ = false;
  ExpectedHosts expected_hosts_;
  EngineAdapter adapter_;
  Agreement agreement_;
};

}  // namespace rollcall::groups
