#include "tools/sim/workers.h"

#include <algorithm>
#include <deque>

#include "membership/services/workers/record_publisher.h"

namespace rollcall::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLaunchWindow = 1s;

// One node's registrations. A host without services runs only their RecordPublisher.
class NodeLauncher final : private agent::SlotWriter {
 public:
  NodeLauncher(Cluster& cluster, HostId host, const SyntheticJob& job)
      : cluster_(cluster), host_(host) {
    for (std::uint32_t i = 0; i < kLaunchedRanksPerNode; ++i) {
      cluster.get_context().scheduler.schedule_after(
          Duration(cluster.draw_random_below(kLaunchWindow.count())),
          [&] { register_worker(job.make_record(host_, registered_count_++)); });
    }
  }

  [[nodiscard]] bool is_published() const {
    return registered_count_ == kLaunchedRanksPerNode && publisher_.get_next_deadline() == kNever;
  }

 private:
  void register_worker(const workers::WorkerRecord& record) {
    if (host_ < cluster_.get_service_host_count()) {
      start_worker(cluster_, host_, record);
    } else {
      publisher_.put_record(record, workers::Priority::kLow);
      flush_records();
    }
  }

  void flush_records() {
    publisher_.flush_changes(cluster_.get_host_count(), cluster_.get_now());
    const Instant deadline = publisher_.get_next_deadline();
    if (deadline != kNever && std::exchange(timer_at_, deadline) != deadline) {
      cluster_.get_context().scheduler.schedule_at(deadline, [this] { flush_records(); });
    }
  }

  void write_slot(std::uint16_t slot, ByteView payload, swim::Urgency urgency) override {
    cluster_.get_node(host_)->call_engine(
        [&](swim::Engine& engine, Instant now) { engine.write_slot(slot, payload, urgency, now); });
  }
  [[nodiscard]] Duration get_cluster_time() const override {
    return cluster_.get_context().scheduler.get_elapsed();
  }

  Cluster& cluster_;
  HostId host_;
  workers::RecordPublisher publisher_{*this};
  std::uint32_t registered_count_ = 0;
  Instant timer_at_ = kNever;
};

}  // namespace

SyntheticJob::SyntheticJob(std::uint32_t node_count, std::uint32_t ranks_per_node)
    : ranks_per_node_(ranks_per_node),
      profile_(std::make_shared<const workers::Profile>(
          workers::Profile{.group = std::string(kGroup),
                           .group_size = node_count * ranks_per_node,
                           .launch_timeout_ms = 600'000})) {}

workers::WorkerRecord SyntheticJob::make_record(std::uint32_t node,
                                                std::uint32_t local_rank) const {
  const std::uint32_t pid = 1'040'000 + 3 * local_rank;
  return {.instance = 1'800'000'000'000'000U + local_rank,
          .epid = std::uint64_t{node + 1} << 16 | (local_rank % 256) << 8 | local_rank / 256,
          .name = "reco." + std::to_string(pid),
          .profile = profile_,
          .pid = pid,
          .rank = Rank(node * ranks_per_node_ + local_rank)};
}

std::uint32_t start_worker(Cluster& cluster, HostId host, const workers::WorkerRecord& record) {
  const std::uint32_t pid = cluster.get_context().hosts[host].start_process();
  cluster.get_node(host)->post_request(
      local::RegisterWorker{.name = record.name,
                            .group = record.profile->group,
                            .rank = record.rank,
                            .group_size = record.profile->group_size,
                            .launch_timeout = 1ms * record.profile->launch_timeout_ms,
                            .epid = record.epid},
      pid);
  return pid;
}

ScenarioResult register_workers(Cluster& cluster, const ScenarioOptions&) {
  const std::size_t rank_count = cluster.get_host_count() * kLaunchedRanksPerNode;
  if (rank_count > workers::kMaxGroupSize) {
    throw std::length_error("a group holds at most " + std::to_string(workers::kMaxGroupSize) +
                            " ranks; choose fewer --nodes");
  }
  cluster.start_converged();
  const Instant start = cluster.get_now();
  const double bytes_before = get_mean_bytes_sent(cluster);
  const SyntheticJob job(cluster.get_host_count(), kLaunchedRanksPerNode);
  std::deque<NodeLauncher> launchers;
  for (HostId host = 0; host < cluster.get_host_count(); ++host)
    launchers.emplace_back(cluster, host, job);

  const auto count_workers = [&](HostId host) {
    return cluster.get_node(host)->collect_status().report.workers[std::size_t(State::kAlive)];
  };
  // The digests compare the slot tables of the hosts without services.
  const bool has_converged = cluster.run_until(
      [&] {
        return std::ranges::all_of(launchers, &NodeLauncher::is_published) &&
               cluster.is_converged() &&
               std::ranges::all_of(list_hosts(0, cluster.get_service_host_count()),
                                   [&](HostId host) { return count_workers(host) == rank_count; });
      },
      60s);
  return {has_converged ? std::optional(cluster.get_now() - start) : std::nullopt,
          {{"workers", count_workers(0)},
           {"mean_bytes_sent", get_mean_bytes_sent(cluster) - bytes_before}}};
}

}  // namespace rollcall::sim
