#pragma once

#include <deque>

#include "membership/services/groups/leader/coordinator.h"
#include "membership/services/groups/local/agree_requests.h"
#include "membership/services/groups/locks/lease_voter.h"
#include "membership/services/groups/locks/lock_requests.h"

namespace rollcall::groups {

// One node's epochs, `agree` rounds and locks, on its replica of the log.
// docs/agreement-design.md explains it.
//
// It has no clock, socket, thread or global. After any call or batch of calls, call run_timers(),
// which acts on them, and call it again at get_next_deadline().
class Agreement final : private consensus::Transport {
 public:
  // All of these outlive the object.
  struct Dependencies {
    const consensus::ClusterView& view;
    consensus::Transport& transport;
    Host& host;
    consensus::Checkpoint& log_checkpoint;
    consensus::Checkpoint& worker_checkpoint;
    consensus::DurableFile& durable_file;
    std::shared_ptr<StatePool> state_pool;  // only in a simulation
  };

  // A lease outlasts an outage that is shorter than --fail-after, less one renewal interval.
  static constexpr std::chrono::milliseconds kLeaseExtension{150};

  // `agent_generation` is higher than that of every earlier agent of this node.
  Agreement(const consensus::Settings& settings, std::uint64_t agent_generation,
            const Dependencies& dependencies, Instant now);

  void handle_message(NodeId sender, agreement::Message message, Instant now);
  // `has_lost_messages`: the node restarted, or reliable messages to it were discarded.
  void on_node_changed(NodeId node, bool has_lost_messages, Instant now);
  void on_agent_generation_changed(std::uint64_t generation) {
    proposer_.set_generation(generation);
  }
  void on_record_synced() { replica_.on_record_synced(); }
  void on_worker_changed(WorkerInfo worker, Instant now);
  // A worker of any node has entered the view.
  void on_rank_launched(const std::string& group, std::uint32_t rank) {
    if (coordinator_) coordinator_->get_group_former().on_rank_launched(group, rank);
  }

  // Returns false if run_timers() is not due before get_next_deadline().
  bool handle_request(RequestKey key, const local::AgreementRequest& request, Instant now);
  void on_client_disconnected(std::uint64_t client);
  void on_client_drained() { needs_poll_ = true; }
  void on_process_exited(std::uint64_t claim_id, Instant now);

  void run_timers(Instant now);
  [[nodiscard]] Instant get_next_deadline() const;

  [[nodiscard]] const Context& get_context() const { return context_; }

 private:
  void send_message(NodeId node, const agreement::Message& message,
                    consensus::Delivery delivery) override;
  void publish_message(const agreement::Message& message) override;

  void force_forget(RequestKey key, const local::ForceForget& request, Instant now);
  void observe_replica(Instant now);
  void reconcile_local_state(Instant now);
  bool lead_log(Instant now);

  consensus::Transport& transport_;
  ReplicatedState state_;
  consensus::Replica replica_;
  Context context_;
  std::uint64_t query_counter_;              // random at first, so no earlier agent's reply matches
  std::deque<agreement::Message> loopback_;  // emptied by each run_timers()

  LocalWorkers workers_;
  PendingRequests requests_{context_};
  EpochRequests epochs_{context_, workers_, requests_};
  AgreeRequests agree_calls_{context_, workers_, requests_, epochs_};
  LockRequests locks_{context_, query_counter_};
  LeaseVoter lease_voter_{context_};
  Proposer proposer_;
  std::unique_ptr<Coordinator> coordinator_;

  // What the requests were last polled for.
  std::tuple<std::uint64_t, consensus::Availability, bool, agreement::Mismatch> observed_;
  bool needs_poll_ = true;
  bool needs_reconciliation_ = true;
  agreement::LogPosition configuration_position_;
  Instant configured_at_;
  Instant verdicts_from_{};
  std::set<NodeId> forgotten_;
};

}  // namespace rollcall::groups
