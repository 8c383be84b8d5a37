#pragma once

#include "tests/simulation/agent_cluster.h"

namespace rollcall::sim {

// A cluster with default timers whose workers follow the epochs of group "g".
class AgreementCluster : public AgentCluster {
 public:
  struct Worker {
    HostId host;
    std::uint32_t pid;
    std::uint64_t instance;
    Client* follower = nullptr;
    std::vector<local::EpochReport> reports;
  };
  struct Holder {
    std::uint32_t pid;
    Client& client;
    local::Lease lease;
  };

  using AgentCluster::AgentCluster;

  Worker& start_worker(HostId host, std::uint32_t rank, std::uint32_t group_size,
                       bool should_follow = true) {
    const std::uint32_t pid = get_context().hosts[host].start_process();
    const local::RegisterWorker request{.name = "w" + std::to_string(rank),
                                        .group = "g",
                                        .rank = Rank(rank),
                                        .group_size = group_size};
    const local::Response response = connect_client(host, pid).send_request(request).at(0);
    Worker& worker =
        workers.emplace_back(host, pid, std::get<local::Registered>(response).member.instance);
    if (should_follow) follow_epochs(worker);
    return worker;
  }
  void follow_epochs(Worker& worker) {
    worker.follower = &connect_client(worker.host);
    worker.follower->post_request(local::GetEpoch{.worker = worker.instance, .follow = true});
  }
  // Starts rank N on host N.
  void form_group() {
    for (const HostId host : list_hosts(0, get_host_count()))
      start_worker(host, host, get_host_count());
    run_for(1s);
    for (Worker& worker : workers) EXPECT_EQ(get_epoch(worker).members.size(), workers.size());
  }
  void kill_process(HostId host, std::uint32_t pid) {
    get_context().end_process(host, pid, {workers::ExitStatus::Kind::kSignal, 9});
  }

  void end_workers() {
    for (const Worker& worker : std::exchange(workers, {})) {
      if (worker.follower != nullptr) worker.follower->disconnect();
      kill_process(worker.host, worker.pid);
    }
    run_for(100ms);
  }

  // The last one that the worker was told. Its number is zero if there is none.
  static local::EpochReport get_epoch(Worker& worker) {
    for (const local::Response& response : worker.follower->take_responses()) {
      worker.reports.push_back(std::get<local::EpochReport>(response));
    }
    return worker.reports.empty() ? local::EpochReport{} : worker.reports.back();
  }
  // Whether each worker but those on `absent_hosts` has an active epoch of exactly those workers.
  bool have_epoch_without(const std::set<HostId>& absent_hosts) {
    const auto is_present = [&](const Worker& worker) {
      return !absent_hosts.contains(worker.host);
    };
    const auto count = std::size_t(std::ranges::count_if(workers, is_present));
    return std::ranges::all_of(workers, [&](Worker& worker) {
      const local::EpochReport epoch = get_epoch(worker);
      return !is_present(worker) || (epoch.own_index && epoch.state == local::EpochState::kActive &&
                                     epoch.member_count == count);
    });
  }
  bool wait_for_epoch_without(const std::set<HostId>& absent_hosts, Duration timeout) {
    return run_until([&] { return have_epoch_without(absent_hosts); }, timeout);
  }
  HostId get_leader(HostId observer = 0) {
    return parse_host_name(get_status(observer).agreement.leader);
  }

  Client& start_request(HostId host, const local::Request& request, std::uint32_t pid = 0) {
    Client& client = connect_client(host, pid);
    client.post_request(request);
    return client;
  }
  // Fails unless the last response is an error.
  static local::Refused take_refusal(Client& client) {
    const std::vector<local::Response> responses = client.take_responses();
    return std::get<local::Refused>(responses.at(responses.size() - 1));
  }
  static local::ErrorCode take_error(Client& client) { return take_refusal(client).code; }
  AgreementFiles& get_files(HostId host) { return get_context().hosts[host].agreement_files; }

  Holder request_lock(HostId host, bool covers_process_tree = false) {
    const std::uint32_t pid = get_context().hosts[host].start_process();
    const local::AcquireLock request{
        .name = "a", .claim_id = pid, .owner = "x", .covers_process_tree = covers_process_tree};
    return {pid, start_request(host, request, pid)};
  }
  // Fails if the lease is lost.
  bool wait_for_lease(Holder& holder, Duration timeout) {
    return run_until(
        [&] {
          const std::vector<local::Response> responses = holder.client.take_responses();
          for (const local::Response& response : responses)
            holder.lease = std::get<local::Lease>(response);
          return !responses.empty();
        },
        timeout);
  }

  std::deque<Worker> workers;
};

}  // namespace rollcall::sim
