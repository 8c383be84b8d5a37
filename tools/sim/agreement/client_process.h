#pragma once

#include <random>

#include "tools/sim/agreement/history.h"

namespace rollcall::sim {

// A process that uses its host's agent as the library does, and repeats its requests after the
// agent's restart.
class ClientProcess {
 public:
  struct Environment {
    SimulationContext& context;
    AgreementHistory& history;
    std::mt19937_64& random;
  };

  ClientProcess(const Environment& environment, HostId host)
      : environment_(environment),
        host_(host),
        pid_(environment.context.hosts[host].start_process()) {}
  virtual ~ClientProcess() = default;
  ClientProcess(const ClientProcess&) = delete;
  ClientProcess& operator=(const ClientProcess&) = delete;

  [[nodiscard]] HostId get_host() const { return host_; }
  [[nodiscard]] bool is_running() const {
    return !environment_.context.hosts[host_].find_exit_status(pid_);
  }
  // Call it when the process starts, if its host has an agent, and when an agent starts there.
  void connect_to_agent();
  void kill_process();
  // Call it when the process may have ended with its host.
  virtual void record_end() = 0;

 protected:
  using Handler = std::function<void(const local::Response&)>;

  virtual void on_connected() = 0;

  // Opens a connection for the request. `handler` must make requests only through schedule_step().
  agent::ClientId send_request(const local::Request& request, Handler handler);
  void close_connection(agent::ClientId client);
  // Runs `step` after a random delay of up to `max_delay`, unless the process or its agent ends.
  void schedule_step(Duration max_delay, std::function<void()> step);
  [[nodiscard]] Node& get_node() const { return *environment_.context.nodes[host_]; }
  [[nodiscard]] Instant get_now() const { return environment_.context.scheduler.get_now(); }
  void report_unexpected(const local::Response& response) const;

  Environment environment_;
  HostId host_;
  std::uint32_t pid_;

 private:
  std::weak_ptr<Node> agent_;
  std::set<agent::ClientId> connections_;
};

// A rank or a spare that follows the epochs, calls `agree` in a loop, and rejoins when excluded.
class WorkerProcess final : public ClientProcess {
 public:
  static constexpr std::string_view kGroup = "g";

  // Without a rank it is a spare.
  WorkerProcess(const Environment& environment, HostId host, std::optional<Rank> rank,
                std::uint32_t group_size);

  void record_end() override;
  [[nodiscard]] const std::string& get_name() const { return name_; }
  [[nodiscard]] std::optional<Rank> get_rank() const { return rank_; }
  // Describes what it still lacks, given the last epoch. Empty if it is up to date.
  [[nodiscard]] std::string describe_lag(const local::EpochReport& epoch, Instant since) const;

 private:
  void on_connected() override;
  void offer_spare();
  void start_work();
  void call_agree();
  void handle_agree_error(const local::Refused& error);

  std::string name_;  // with the node's
  AgreementHistory::Worker& record_;
  std::optional<Rank> rank_;
  std::uint32_t group_size_;
  std::uint64_t instance_ = 0;
  agent::ClientId registration_ = 0;
  agent::ClientId request_ = 0;  // the connection of the call in progress
  local::EpochState state_ = local::EpochState::kBlocked;
  AgreementHistory::Call* call_ = nullptr;
  local::Agree agree_;
  Instant last_call_at_{};  // the start of the last call that returned
};

// Acquires a lock, holds it for a while, and then releases it or exits.
class LockProcess final : public ClientProcess {
 public:
  LockProcess(const Environment& environment, HostId host, const std::string& lock);

  void record_end() override;
  [[nodiscard]] const AgreementHistory::Holder& get_holder() const { return holder_; }

 private:
  void on_connected() override;
  void handle_lease(const local::Lease& lease);
  void release_lock();

  AgreementHistory::Holder& holder_;
  local::AcquireLock request_;
  std::uint32_t child_pid_;  // acts under the lease if it covers the process tree
  bool is_released_ = false;
};

}  // namespace rollcall::sim
