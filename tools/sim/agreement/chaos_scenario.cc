#include <ranges>

#include "codec/agreement/limits.h"
#include "tools/sim/agreement/scenarios.h"
#include "tools/sim/agreement/workload.h"
#include "tools/sim/faults.h"

namespace rollcall::sim {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

// Adds one fault that most or all hosts suffer at about the same time.
void add_cluster_fault(Cluster& cluster, Fault::Kind kind, Duration period,
                       std::vector<Fault>& faults) {
  const milliseconds start(cluster.draw_random_below(period / 1ms + 1));
  const std::size_t host_count = cluster.get_host_count();
  for (const HostId host :
       cluster.pick_hosts(host_count - cluster.draw_random_below(host_count / 2 + 1))) {
    faults.push_back({kind, start + milliseconds(cluster.draw_random_below(30)),
                      milliseconds(cluster.draw_random_below(600)), host});
  }
}

std::vector<HostId> list_stopped_hosts(Cluster& cluster) {
  std::vector<HostId> hosts = list_hosts(0, cluster.get_host_count());
  std::erase_if(hosts, [&](HostId host) { return cluster.get_context().find_live_node(host); });
  return hosts;
}

// Turns off every host without an agent, and some more, and has an operator forget them.
void forget_hosts(Cluster& cluster, AgreementWorkload& workload) {
  std::vector<HostId> hosts = list_stopped_hosts(cluster);
  for (const HostId host :
       cluster.pick_hosts(cluster.draw_random_below(cluster.get_host_count()))) {
    if (hosts.size() + 1 < cluster.get_host_count() && !std::ranges::contains(hosts, host)) {
      hosts.push_back(host);
    }
  }
  local::ForceForget request;
  for (const HostId host : hosts) {
    if (cluster.get_node(host)) cluster.power_off(host);
    cluster.get_context().hosts[host].power_off();
    request.nodes.push_back(to_host_name(host));
  }
  workload.record_ends();
  // An isolated node fails its peers only after the longer timer.
  cluster.run_for(cluster.get_timers().stall_after + cluster.get_timers().fail_after + 2s);
  for (const HostId host : cluster.pick_hosts(cluster.get_host_count())) {
    if (Node* node = cluster.get_node(host)) return node->post_request(request);
  }
}

}  // namespace

ScenarioResult run_agreement_chaos(Cluster& cluster, const ScenarioOptions& options) {
  if (cluster.get_service_host_count() != cluster.get_host_count()) {
    throw std::length_error(
        "this scenario needs all services on every host; choose fewer --nodes, or as many "
        "--service-hosts");
  }
  SimulationContext& context = cluster.get_context();
  auto owned_workload =
      std::make_unique<AgreementWorkload>(context, cluster.draw_random_below(~0ULL));
  AgreementWorkload& workload = *owned_workload;
  context.service_checkers.push_back(std::move(owned_workload));
  cluster.start_converged();
  if (context.unicast_count != 0)
    context.checker.report_violation(0, "sent a message while unused");

  const Duration period = options.duration.value_or(6s);
  std::vector<Fault> faults = generate_faults(cluster, 2 * (period / 1s) + 1, period);
  for (const Fault::Kind kind : {Fault::Kind::kCrash, Fault::Kind::kPowerLoss}) {
    if (cluster.draw_random_below(3) == 0) add_cluster_fault(cluster, kind, period, faults);
  }
  // In a quarter of the runs, the first fault meets the bootstrap.
  const bool is_bootstrapped = cluster.draw_random_below(4) != 0;
  if (is_bootstrapped) {
    workload.start_ranks();
    cluster.run_for(1s);
  } else {
    context.scheduler.schedule_after(faults.front().start_offset, [&] { workload.start_ranks(); });
    for (Fault& fault : faults | std::views::take(20))
      fault.start_offset += 1ms * (fault.parameter % 32);
  }
  inject_faults(cluster, faults);

  cluster.run_for(1s);
  if (is_bootstrapped && cluster.draw_random_below(4) == 0 &&
      list_stopped_hosts(cluster).size() < cluster.get_host_count()) {
    forget_hosts(cluster, workload);
  } else {
    for (const HostId host : list_stopped_hosts(cluster)) {
      cluster.start_agent(host, {.seeds = list_hosts(0, cluster.get_host_count())});
    }
  }
  const Instant start = cluster.get_now();
  workload.start_ranks();
  const bool has_converged =
      cluster.run_until([&] { return workload.describe_incorrect_view().empty(); },
                        20s + 3 * cluster.get_timers().stall_after, 10ms);
  const AgreementHistory& history = workload.get_history();
  history.check_history();
  const local::EpochReport* epoch = history.get_last_epoch();
  return {has_converged ? std::optional(cluster.get_now() - start) : std::nullopt,
          {{"epochs", history.get_epoch_count()},
           {"rounds", history.get_round_count()},
           {"tokens", history.get_token_count()},
           {"generation", epoch ? epoch->number >> agreement::kCounterBits : 0}}};
}

}  // namespace rollcall::sim
