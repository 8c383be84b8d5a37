// Unless all hosts run all services, each runs the engine and the group service alone. To fit one
// machine, they then share their replicated states, and the first epoch is preloaded.

#include "membership/services/groups/service/engine_adapter.h"
#include "membership/services/workers/worker_view.h"
#include "tools/sim/agreement/scenarios.h"
#include "tools/sim/workers.h"

namespace rollcall::sim {
namespace {

using namespace std::chrono_literals;

constexpr workers::ExitStatus kKilled{workers::ExitStatus::Kind::kSignal, 9};

std::optional<local::AgreementStatus::Group> find_group(const Node& node) {
  const auto groups = node.collect_status().report.agreement.groups;
  return groups.empty() ? std::nullopt : std::optional(groups.front());
}

// Returns the time until the group has `member_count` members on every running node.
std::optional<Duration> wait_for_member_count(Cluster& cluster, std::size_t member_count) {
  const Instant start = cluster.get_now();
  HostId host = 0;
  const auto has_converged = [&] {
    for (; host < cluster.get_host_count(); ++host) {
      if (!cluster.get_node(host)) continue;
      const auto group = find_group(*cluster.get_node(host));
      if (!group || group->member_count != member_count) return false;
    }
    return true;
  };
  return cluster.run_until(has_converged, 60s, 100us) ? std::optional(cluster.get_now() - start)
                                                      : std::nullopt;
}

void publish_worker_event(Cluster& cluster, HostId host, local::EventType type,
                          const workers::WorkerRecord& record) {
  cluster.get_node(host)->publish_event(
      {.type = type, .member = workers::make_base_member(to_host_name(host), record)});
}

// These two create the workers, and return a function that kills one on `victim_host`.
std::function<void()> preload_workers(Cluster& cluster, const SyntheticJob& job, HostId victim_host,
                                      agreement::State& state) {
  std::vector<agreement::Command> commands;
  for (HostId host = 0; host < cluster.get_host_count(); ++host) {
    agreement::NodeCommands batch{groups::EngineAdapter::to_node_id(to_host_name(host)),
                                  to_host_name(host), to_address(host).to_string()};
    for (std::uint32_t index = 0; index < kEpochRanksPerNode; ++index) {
      const workers::WorkerRecord record = job.make_record(host, index);
      batch.commands.emplace_back(agreement::JoinGroup{.instance = record.instance,
                                                       .group = record.profile->group,
                                                       .name = record.name,
                                                       .rank = *record.rank,
                                                       .group_size = record.profile->group_size});
      publish_worker_event(cluster, host, local::EventType::kJoined, record);
    }
    commands.emplace_back(std::move(batch));
  }
  commands.emplace_back(agreement::FormGroup{std::string(SyntheticJob::kGroup)});
  groups::apply_commands(state, commands);
  workers::WorkerRecord victim = job.make_record(victim_host, 0);
  victim.status = {State::kFailed, Reason::kExited};
  return [=, &cluster] {
    publish_worker_event(cluster, victim_host, local::EventType::kFailed, victim);
  };
}

std::function<void()> start_workers(Cluster& cluster, const SyntheticJob& job, HostId victim_host) {
  std::uint32_t victim_pid = 0;
  for (HostId host = 0; host < cluster.get_host_count(); ++host) {
    for (std::uint32_t index = 0; index < kEpochRanksPerNode; ++index) {
      const std::uint32_t pid = start_worker(cluster, host, job.make_record(host, index));
      if (host == victim_host) victim_pid = pid;
    }
  }
  return [=, &cluster] { cluster.get_context().end_process(victim_host, victim_pid, kKilled); };
}

}  // namespace

ScenarioResult run_epoch_changes(Cluster& cluster, const ScenarioOptions& /*options*/) {
  const std::size_t host_count = cluster.get_host_count();
  const auto state_pool =
      cluster.get_service_host_count() < host_count ? cluster.share_group_states() : nullptr;
  cluster.start_converged();
  cluster.get_node(0)->post_request(local::OpenGroup{std::string(SyntheticJob::kGroup)});
  const auto bootstrap_time = wait_for_member_count(cluster, 0);
  if (!bootstrap_time) return {};

  std::vector<HostId> lost_hosts = cluster.pick_hosts(1 + host_count / kRackCount);
  const HostId survivor = lost_hosts.back();
  lost_hosts.pop_back();
  const SyntheticJob job(host_count, kEpochRanksPerNode);
  const auto kill_worker =
      state_pool ? preload_workers(cluster, job, survivor, *state_pool->rbegin()->second)
                 : start_workers(cluster, job, survivor);
  const std::size_t worker_count = host_count * kEpochRanksPerNode;
  if (!wait_for_member_count(cluster, worker_count) || !cluster.wait_for_convergence(60s))
    return {};
  cluster.run_for(300ms);

  kill_worker();
  const auto exit_time = wait_for_member_count(cluster, worker_count - 1);
  if (!exit_time) return {};
  cluster.run_for(100ms);

  const std::uint64_t previous_epoch = find_group(*cluster.get_node(survivor))->epoch;
  const Instant start = cluster.get_now();
  for (const HostId host : lost_hosts) cluster.power_off(host);
  const auto loss_time =
      wait_for_member_count(cluster, worker_count - 1 - lost_hosts.size() * kEpochRanksPerNode);
  if (!loss_time || !cluster.wait_for_convergence(10s)) return {};
  const Duration verdict_time = cluster.get_checker().get_time_to_last_change(start);
  return {loss_time,
          {{"workers", worker_count},
           {"bootstrap_ms", to_ms(*bootstrap_time)},
           {"exit_to_epoch_ms", to_ms(*exit_time)},
           {"lost", lost_hosts.size()},
           {"last_verdict_ms", to_ms(verdict_time)},
           {"loss_epochs", find_group(*cluster.get_node(survivor))->epoch - previous_epoch}}};
}

}  // namespace rollcall::sim
