#pragma once

#include <functional>
#include <ostream>
#include <random>
#include <set>
#include <vector>

#include "tools/sim/node.h"

namespace rollcall::sim {

// Hosts that run production agents on virtual time, with fault injection. The same
// seed and call sequence always produce the same run.
class Cluster {
 public:
  // Start options for one agent. Empty fields take the cluster's defaults.
  struct StartOptions {
    std::vector<HostId> seeds;
    std::vector<agent::Host> roster;
    std::optional<std::uint32_t> expected_node_count;
    std::optional<Timers> timers;
    std::optional<HostId> name_host;
    std::string cluster_name = "simulated";
    Duration wall_clock_error{};
    bool psm2 = false;
  };
  // Reverts a fault.
  using UndoFault = std::function<void()>;

  Cluster(std::size_t host_count, std::uint64_t seed, const Timers& timers = {});

  [[nodiscard]] std::size_t get_host_count() const { return context_.nodes.size(); }
  [[nodiscard]] const Timers& get_timers() const { return context_.timers; }
  [[nodiscard]] Instant get_now() const { return context_.scheduler.get_now(); }
  [[nodiscard]] SimulationContext& get_context() { return context_; }
  [[nodiscard]] SimulatedNetwork& get_network() { return context_.network; }
  [[nodiscard]] const InvariantChecker& get_checker() const { return context_.checker; }
  // Returns null if no agent runs on `host`.
  [[nodiscard]] Node* get_node(HostId host) const { return context_.nodes[host].get(); }
  // Hosts below this index, by default all, run every service. The others run the same Sidecar
  // with none.
  [[nodiscard]] HostId get_service_host_count() const { return service_host_count_; }
  // Call these before any agent starts.
  void set_service_host_count(HostId host_count) { service_host_count_ = host_count; }
  void add_service_checkers();
  // Every host runs the group service alone, and all share the returned states.
  std::shared_ptr<groups::StatePool> share_group_states();
  // Prints each event and fault from now on.
  void log_events_to(std::ostream& out);
  // Returns `host_count` distinct random hosts.
  std::vector<HostId> pick_hosts(std::size_t host_count);
  std::uint64_t draw_random_below(std::uint64_t bound) { return random_() % bound; }

  // Powers `host` on if necessary. It must have no running agent.
  void start_agent(HostId host, const StartOptions& options);
  // Starts every host with the full view, and runs until links and timers stabilize.
  void start_converged(const StartOptions& options);
  void start_converged() { start_converged({}); }

  void kill_agent(HostId host);
  // Also ends the workers, and empties /tmp.
  void power_off(HostId host);
  void leave_cluster(HostId host) { get_node(host)->leave_cluster(); }
  // Faults may overlap, also on one host.
  UndoFault pause_agent(HostId host);
  // Stops the whole host, including its monotonic clock.
  UndoFault suspend_host(HostId host);
  // The first is the primary one. Without any, the host is disconnected until the next call.
  void set_addresses(HostId host, const std::vector<Address>& addresses);
  // Gives each host an address in each of the first `network_count` subnets. Subnet 1 is on "eth1".
  void attach_networks(int network_count);
  [[nodiscard]] int get_network_count() const { return network_count_; }
  // `hosts` lose one subnet. The checker accepts no verdict for that, so another must remain.
  UndoFault detach_network(const std::vector<HostId>& hosts, int subnet, bool carrier_lost);
  // If `carrier_lost`, the host detects the loss of carrier.
  UndoFault unplug_host(HostId host, bool carrier_lost);
  UndoFault partition_hosts(const std::vector<HostId>& one_side);
  // The highest of the overlapping values applies.
  UndoFault set_packet_loss(double loss_rate);
  UndoFault set_duplication(double duplication_rate);
  UndoFault set_jitter(Duration jitter);
  UndoFault block_path(HostId from, HostId to);
  UndoFault filter_tcp(const std::vector<HostId>& hosts, SimulatedNetwork::Firewall firewall);

  void run_for(Duration duration) { context_.scheduler.run_until(get_now() + duration); }
  // Returns false if `timeout` expires first.
  bool run_until(const std::function<bool()>& predicate, Duration timeout,
                 Duration poll_period = std::chrono::milliseconds(1));
  // Whether every view is correct and all digests, which cover the slot tables, are equal.
  [[nodiscard]] bool is_converged() const;
  [[nodiscard]] std::string describe_incorrect_view() const;
  bool wait_for_convergence(Duration timeout);

 private:
  struct HostState {
    int unplug_count = 0;
    int carrier_loss_count = 0;
    std::multiset<int> subnets_without_carrier;
    UndoFault end_address_outage;
    std::multiset<SimulatedNetwork::Firewall> firewalls;
    std::uint16_t closed_port = 40'000;  // changes at each start
  };

  UndoFault record_outage(InvariantChecker::Outage::Kind kind, const std::vector<HostId>& hosts,
                          UndoFault undo);
  void notify_carrier(HostId host);

  std::mt19937_64 random_;
  std::shared_ptr<swim::RecordPool> record_pool_;
  std::shared_ptr<groups::StatePool> group_states_;
  SimulationContext context_;
  std::vector<HostState> hosts_;
  std::multiset<double> loss_rates_;
  std::multiset<double> duplication_rates_;
  std::multiset<Duration> jitters_;
  HostId service_host_count_;
  int partition_count_ = 0;
  int network_count_ = 1;
};

}  // namespace rollcall::sim
