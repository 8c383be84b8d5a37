#include "tools/sim/scenarios.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "tools/sim/agreement/scenarios.h"
#include "tools/sim/faults.h"
#include "tools/sim/workers.h"

namespace rollcall::sim {
namespace {

using namespace std::chrono_literals;

// Runs until convergence, then for three more probe intervals to expose late violations.
std::optional<Duration> measure_convergence(Cluster& cluster, Instant since) {
  const Timers& timers = cluster.get_timers();
  if (!cluster.wait_for_convergence(60s + timers.fail_after + timers.stall_after))
    return std::nullopt;
  const Duration time = cluster.get_checker().get_time_to_last_change(since);
  cluster.run_for(3 * timers.probe_interval);
  return time;
}

std::vector<std::uint64_t> list_bytes_sent(const Cluster& cluster) {
  std::vector<std::uint64_t> bytes;
  for (HostId host = 0; host < cluster.get_host_count(); ++host) {
    if (const Node* node = cluster.get_node(host)) bytes.push_back(node->get_bytes_sent());
  }
  return bytes;
}

double compute_mean(const std::vector<std::uint64_t>& values) {
  return double(std::reduce(values.begin(), values.end())) / double(values.size());
}

// Returns the mean bytes sent per node per second over the next `time`.
double measure_byte_rate(Cluster& cluster, Duration time) {
  const double before = get_mean_bytes_sent(cluster);
  cluster.run_for(time);
  return (get_mean_bytes_sent(cluster) - before) * 1000 / to_ms(time);
}

// All agents get the same three seeds, which start with the others. Convergence is timed from the
// last start.
ScenarioResult run_join(Cluster& cluster, const ScenarioOptions& options) {
  const std::vector<HostId> seeds =
      cluster.pick_hosts(std::min<std::size_t>(3, cluster.get_host_count()));
  const Duration start_interval = options.duration.value_or(0s) / cluster.get_host_count();
  for (HostId host = 0; host < cluster.get_host_count(); ++host) {
    if (start_interval > 0s) cluster.run_for(start_interval);
    cluster.start_agent(host, {.seeds = seeds});
  }
  const auto time = measure_convergence(cluster, cluster.get_now());
  const auto bytes = list_bytes_sent(cluster);
  const double mean = compute_mean(bytes);
  return {time,
          {{"mean_bytes_sent", mean},
           {"most_sent_over_mean", double(std::ranges::max(bytes)) / std::max(mean, 1.0)}}};
}

ScenarioResult run_idle(Cluster& cluster, const ScenarioOptions& options) {
  cluster.start_converged();
  cluster.run_for(1s);
  const double bytes = measure_byte_rate(cluster, options.duration.value_or(4s));
  return {measure_convergence(cluster, cluster.get_now()), {{"bytes_per_node_s", bytes}}};
}

ScenarioResult run_host_failure(Cluster& cluster, std::size_t victim_count,
                                void (Cluster::*fault)(HostId)) {
  cluster.start_converged();
  const Instant start = cluster.get_now();
  const std::vector<HostId> victims = cluster.pick_hosts(victim_count);
  for (const HostId victim : victims) (cluster.*fault)(victim);
  const auto is_suspected = [&](HostId victim) {
    return cluster.get_checker().is_suspected_by_all(victim);
  };
  cluster.run_until([&] { return std::ranges::all_of(victims, is_suspected); }, 60s);
  const Duration suspicion_time = cluster.get_checker().get_time_to_last_change(start);
  return {measure_convergence(cluster, start),
          {{"lost", victim_count}, {"all_suspect_ms", to_ms(suspicion_time)}}};
}

ScenarioResult run_crash(Cluster& cluster, const ScenarioOptions&) {
  return run_host_failure(cluster, 1, &Cluster::kill_agent);
}

ScenarioResult run_power_loss(Cluster& cluster, const ScenarioOptions&) {
  return run_host_failure(cluster, 1, &Cluster::power_off);
}

ScenarioResult run_rack_failure(Cluster& cluster, const ScenarioOptions&) {
  return run_host_failure(cluster, std::max<std::size_t>(cluster.get_host_count() / kRackCount, 1),
                          &Cluster::power_off);
}

// Convergence is timed from the end of the partition.
ScenarioResult run_partition(Cluster& cluster, const ScenarioOptions& options) {
  cluster.start_converged();
  const Cluster::UndoFault heal =
      cluster.partition_hosts(cluster.pick_hosts(cluster.get_host_count() / 2));
  cluster.run_for(options.duration.value_or(cluster.get_timers().fail_after + 2s));
  heal();
  return {measure_convergence(cluster, cluster.get_now())};
}

// Times the detection of a final crash, while packet loss is still active.
ScenarioResult run_packet_loss(Cluster& cluster, const ScenarioOptions& options) {
  cluster.start_converged();
  cluster.run_for(1s);
  const double idle_bytes = measure_byte_rate(cluster, 2s);
  const Cluster::UndoFault undo = cluster.set_packet_loss(options.loss_rate);
  const double lossy_bytes = measure_byte_rate(cluster, options.duration.value_or(30s));
  const Instant start = cluster.get_now();
  const HostId victim = cluster.pick_hosts(1).front();
  cluster.kill_agent(victim);
  const bool is_detected =
      cluster.run_until([&] { return cluster.get_checker().is_dead_in_all_views(victim); }, 60s);
  const Duration time = cluster.get_now() - start;
  undo();
  return {is_detected && measure_convergence(cluster, start) ? std::optional(time) : std::nullopt,
          {{"traffic_over_idle", lossy_bytes / std::max(idle_bytes, 1.0)}}};
}

// Convergence is timed from the end of the last fault.
ScenarioResult run_chaos(Cluster& cluster, const ScenarioOptions& options) {
  cluster.add_service_checkers();
  cluster.start_converged();
  const Duration period = options.duration.value_or(20s);
  const std::size_t fault_count = period / 1s + 1;
  inject_faults(cluster, generate_faults(cluster, fault_count, period));
  return {measure_convergence(cluster, cluster.get_now()), {{"faults", fault_count}}};
}

}  // namespace

double get_mean_bytes_sent(const Cluster& cluster) {
  return compute_mean(list_bytes_sent(cluster));
}

std::span<const Scenario> list_scenarios() {
  static constexpr auto kScenarios = std::to_array<Scenario>(
      {{"join", run_join},
       {"idle", run_idle},
       {"crash", run_crash},
       {"power", run_power_loss},
       {"rack", run_rack_failure},
       {"partition", run_partition},
       {"loss", run_packet_loss},
       {"chaos", run_chaos},
       {"workers", register_workers, kLaunchedRanksPerNode, "engine, record publisher"},
       {"agreement", run_agreement_chaos},
       {"epochs", run_epoch_changes, kEpochRanksPerNode, "engine, group service"}});
  return kScenarios;
}

}  // namespace rollcall::sim
