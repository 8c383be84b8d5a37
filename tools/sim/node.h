#pragma once

#include <functional>
#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <set>
#include <vector>

#include "membership/agent/sidecar.h"
#include "membership/services/groups/state/replicated_state.h"
#include "membership/services/journal/journal_store.h"
#include "tools/sim/checkers/service_checker.h"
#include "tools/sim/invariant_checker.h"
#include "tools/sim/simulated_host.h"
#include "tools/sim/tcp_stack.h"

namespace rollcall::sim {

class Node;

// State shared by the nodes of one simulation.
struct SimulationContext {
  SimulationContext(std::size_t host_count, std::uint64_t seed, const Timers& default_timers);
  ~SimulationContext();

  // Returns null if no agent runs on `host`, or if it has left the cluster.
  [[nodiscard]] Node* find_live_node(HostId host) const;
  void end_agent(HostId host);
  void end_process(HostId host, std::uint32_t pid, workers::ExitStatus exit_status);

  Timers timers;
  // For datagrams in flight: on a fragmented heap of several GB, malloc is slow above 1 kB.
  std::pmr::unsynchronized_pool_resource packet_pool;
  EventScheduler scheduler;
  SimulatedNetwork network;
  TcpStack tcp;
  InvariantChecker checker;
  std::vector<std::unique_ptr<ServiceChecker>> service_checkers;
  std::vector<SimulatedHost> hosts;
  std::vector<std::shared_ptr<Node>> nodes;  // indexed by host; null if no agent runs
  std::uint64_t trace_hash = 0;              // a hash of every packet and event
  std::uint64_t unicast_count = 0;           // packets that services have received
  // If set, receives every event as text.
  std::function<void(HostId, const std::string&)> event_logger;
  // If set, receives every outgoing datagram.
  std::function<void(HostId from, HostId to, ByteView)> packet_tap;
  // If set, agents keep a journal in the store that it returns.
  std::function<journal::JournalStore*(HostId)> get_journal_store;
};

// One agent process: the production Sidecar, with its clocks, sockets and timer simulated.
// node_platform.cc has its clients and its Platform.
class Node final : public std::enable_shared_from_this<Node>,
                   private swim::Network,
                   private TcpStack::SocketHandler,
                   private agent::ClientConnections,
                   private agent::Platform,
                   private agent::Log {
 public:
  using EngineCall = std::function<void(swim::Engine&, Instant)>;
  // Must not call a node.
  using ResponseHandler = std::function<void(const local::Response&)>;

  struct Options {
    agent::Config config;
    swim::Settings settings;
    bool has_services = true;  // otherwise the service list has only the simulator's observer
    int drift_ppm = 0;         // of this node's clock, in parts per million
    Duration wall_clock_offset{};
    // If set, a node without services runs the group service alone, on these shared states.
    std::shared_ptr<groups::StatePool> group_states;
  };

  Node(SimulationContext& context, HostId host, Options options);

  // Runs `action` with this node's local time, immediately or when the process resumes. So do the
  // methods that pass input to the agent.
  void call_engine(auto action) {
    if (is_paused()) return backlog_.push_back(std::move(action));
    const Instant now = get_local_time();
    sidecar_.run_action(now, [&](swim::Engine& engine) { action(engine, now); });
    set_timer();
  }
  void receive_udp(const Address& source, ByteView packet);
  void join_cluster();
  void leave_cluster();
  void pause_process() { ++pause_count_; }
  void resume_process();
  // Excludes `duration` from the monotonic clock, as a suspend of the host does.
  void stop_clock_for(Duration duration) { stopped_time_ += duration; }

  // Clients read each response at once, so they never lag. The agent runs as `uid` 0.
  agent::ClientId connect_client(ResponseHandler on_response, std::uint32_t pid = 0, uid_t uid = 0);
  void send_bytes(agent::ClientId client, Bytes message);
  void send_request(agent::ClientId client, const local::Request& request);
  // Sends `request` on a new connection, which stays open and discards the responses.
  void post_request(const local::Request& request, std::uint32_t pid = 0) {
    send_request(connect_client([](const local::Response&) {}, pid), request);
  }
  void disconnect_client(agent::ClientId client);
  [[nodiscard]] bool is_connected(agent::ClientId client) const {
    return clients_.contains(client);
  }

  // Reports the end of any process that the agent watches.
  void poll_processes();
  // Stands in for the worker service, on a node that runs the group service alone.
  void publish_event(local::Event event);

  [[nodiscard]] Instant get_local_time() const;
  [[nodiscard]] bool is_paused() const { return pause_count_ > 0; }
  [[nodiscard]] const swim::Engine& get_engine() const { return engine_; }
  [[nodiscard]] agent::StatusSnapshot collect_status() const { return sidecar_.collect_status(); }
  [[nodiscard]] const table::Table& get_table() const { return table_.value().get_table(); }
  [[nodiscard]] std::uint64_t get_bytes_sent() const { return bytes_sent_; }

 private:
  class Observer;

  bool send_udp(const Address& to, ByteView packet) override;
  bool send_psm2(const Psm2Endpoint& to, ByteView packet) override;
  void connect_psm2(const Psm2Endpoint& peer) override { connected_.insert(peer); }
  void forget_psm2(const Psm2Endpoint& peer) override { connected_.erase(peer); }
  LinkId open_link(const Address& to) override;
  void send_on_link(LinkId link, ByteView packet) override;
  void close_link(LinkId link) override;
  void check_host(const Address& to, Duration timeout) override;

  void on_link_packet(LinkId link, Bytes packet) override;
  void on_link_ended(LinkId link, LinkCloseReason end_reason) override;
  void on_host_answered(const Address& checked_address, HostCheckResult answer) override;

  void send_message(agent::ClientId client, ByteView message, int descriptor) override;
  void notify_when_drained(agent::ClientId client) override;
  void close_connection(agent::ClientId client) override { clients_.erase(client); }
  [[nodiscard]] std::size_t get_queued_bytes(agent::ClientId) const override { return 0; }
  [[nodiscard]] std::size_t get_queued_bytes() const override { return 0; }

  [[nodiscard]] local::WallTime get_wall_time() const override;
  void resolve_host(const agent::Host& host, Callback<agent::SeedResolution> on_resolved) override;
  void save_keys(const keys::Keyring& keys, Callback<const std::string&> on_saved) override;
  void request_exit(int status) override;
  void write_line(agent::LogCategory category, std::string_view text) override;

  SimulatedGroupPlatform make_group_platform();
  void set_timer();
  // Calls call_engine after `delay`, if this process still exists.
  void schedule_call(Duration delay, EngineCall action);
  void post_event(agent::Event event);
  void count_sent(HostId to, std::size_t bytes);

  SimulationContext& context_;
  HostId host_;
  Options options_;
  Instant started_at_;
  Duration stopped_time_{};
  int pause_count_ = 0;
  std::vector<EngineCall> backlog_;
  std::size_t buffered_datagram_count_ = 0;
  std::vector<Instant> timer_due_times_;  // of the scheduled timer actions, in descending order
  std::set<Psm2Endpoint> connected_;
  std::uint64_t bytes_sent_ = 0;
  std::map<agent::ClientId, ResponseHandler> clients_;
  agent::ClientId last_client_ = 0;
  std::optional<table::TableWriter> table_;
  SimulatedGroupPlatform group_platform_ = make_group_platform();
  agent::Sidecar sidecar_;
  swim::Engine& engine_ = sidecar_.get_engine();
};

}  // namespace rollcall::sim
