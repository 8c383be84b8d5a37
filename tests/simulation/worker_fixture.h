#pragma once

#include "tests/simulation/agent_cluster.h"
#include "tests/unit/services/workers/worker_format.h"

namespace rollcall::sim {

using workers::ExitStatus;
using workers::Lines;
using workers::make_rank_request;

// Agents on hosts 0 to 2, and none on host 3. Most tests run workers on 0 and observe them on 1.
class WorkerFixture : public testing::Test, public AgentCluster {
 protected:
  struct Worker {
    HostId host;
    std::uint32_t pid;
    Client& client;
    std::uint64_t instance;
  };

  WorkerFixture() : AgentCluster(3, 1, 1) {}

  Worker start_worker(HostId host, const local::RegisterWorker& request) {
    const std::uint32_t pid = get_context().hosts[host].start_process();
    Client& client = connect_client(host, pid);
    return {host, pid, client,
            std::get<local::Registered>(client.send_request(request).at(0)).member.instance};
  }
  // Starts a worker on host 0, and discards its `joined` events.
  Worker add_synced_worker(const local::RegisterWorker& request = {.name = "w"}) {
    const Worker worker = start_worker(0, request);
    for (const HostId host : {0, 1})
      EXPECT_THAT(read_events(host), ElementsAre("joined n0/" + request.name));
    return worker;
  }
  void end_worker(const Worker& worker, std::uint8_t number,
                  ExitStatus::Kind kind = ExitStatus::Kind::kExit) {
    get_context().end_process(worker.host, worker.pid, {kind, number});
    run_for(0s);
  }

  // Runs for `duration`, and returns the worker events on `host` since the last call.
  Lines read_events(HostId host, Duration duration = 100ms) {
    run_for(duration);
    Lines lines;
    for (const local::Event& event : take_events(host)) {
      if (event.member && event.member->kind == local::Kind::kWorker && is_user_visible(event.type))
        lines.push_back(workers::format_event(event.type, *event.member));
    }
    return lines;
  }
  Lines list_workers(HostId host) {
    Lines names;
    for (const auto& [name, member] : list_members(host)) {
      if (member.kind == local::Kind::kWorker) names.push_back(name);
    }
    return names;
  }
  const table::Table& get_table(HostId host) const { return get_node(host)->get_table(); }
  std::string check_rank(HostId host, std::uint32_t rank) const {
    return workers::check_rank(get_table(host), rank);
  }
};

}  // namespace rollcall::sim
