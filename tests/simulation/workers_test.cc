// Workers as other nodes see them.

#include <csignal>

#include "membership/services/workers/worker_registry.h"
#include "tests/simulation/worker_fixture.h"

namespace rollcall::sim {
namespace {

using workers::kRetention;
using Workers = WorkerFixture;

// Exits.

TEST_F(Workers, ExitIsPublishedImmediatelyAndReportedOnce) {
  end_worker(add_synced_worker(), SIGSEGV, ExitStatus::Kind::kSignal);
  EXPECT_EQ(read_events(0, 0s), Lines{"failed n0/w exited signal 11"});
  EXPECT_EQ(read_events(1, 1ms), Lines{"failed n0/w exited signal 11"});
  start_worker(0, {.name = "x"});  // publishes the same page again
  EXPECT_EQ(read_events(1, 1s), Lines{"joined n0/x"});
}

TEST_F(Workers, ShortLivedWorkerEmitsJoinedThenLeft) {
  const auto heal = partition_hosts({1});  // so that it gets only the last version of the page
  end_worker(start_worker(0, {.name = "w"}), 0);
  undo_after(70ms, heal);
  EXPECT_EQ(read_events(1, 1s), (Lines{"joined n0/w", "left n0/w exited 0"}));
}

TEST_F(Workers, LateJoinerReceivesOnlyTheExit) {
  end_worker(start_worker(0, {.name = "w"}), 3);
  run_for(1s);
  const auto heal = partition_hosts({3});
  add_agent(3);
  run_for(1s);
  end_worker(start_worker(0, {.name = "x"}), 4);
  heal();
  EXPECT_EQ(read_events(3, 5s),
            (Lines{"failed n0/w exited 3", "joined n0/x", "failed n0/x exited 4"}));
}

TEST_F(Workers, LateJoinerIgnoresSupersededInstances) {
  for (const char fill : {'a', 'b'})
    end_worker(start_worker(0, {.name = "w", .tags = {{"k", std::string(400, fill)}}}), 1);
  start_worker(0, {.name = "w"});
  run_for(1s);
  add_agent(3);
  EXPECT_EQ(read_events(3), Lines{"joined n0/w"});
}

TEST_F(Workers, FailedExecNeverJoins) {
  const std::uint32_t child_pid = get_context().hosts[0].start_process();
  const Worker wrapper = start_worker(0, {.name = "w", .wrapped_pid = child_pid});
  end_worker({0, child_pid, wrapper.client}, 127);
  wrapper.client.send_request(local::EndWorker{
      .instance = wrapper.instance, .launch_failed = true, .detail = "no such file"});
  for (const HostId host : {0, 1}) EXPECT_EQ(read_events(host), Lines{"failed n0/w launch-failed"});
  EXPECT_EQ(list_members(1).at("n0/w").detail, "no such file");
}

TEST_F(Workers, QuickRestartDoesNotMaskFailure) {
  const Worker first = add_synced_worker({.name = "w", .group = "g", .rank = Rank(0), .epid = 5});
  const auto heal = partition_hosts({1});
  end_worker(first, 1);
  const Worker second = start_worker(0, {.name = "w", .group = "g", .rank = Rank(0), .epid = 6});
  undo_after(60ms, heal);
  EXPECT_EQ(read_events(1, 1s), (Lines{"failed n0/w exited 1", "joined n0/w"}));
  EXPECT_EQ(workers::check_handle(get_table(1), "n0/w", first.instance), "failed exited");
  EXPECT_EQ(workers::check_epid(get_table(1), 5), "failed exited");
  EXPECT_EQ(workers::check_handle(get_table(1), "n0/w", second.instance), "alive");
  EXPECT_EQ(check_rank(1, 0), "alive");
}

// Hosts and agents.

TEST_F(Workers, WorkersFailAndRecoverWithTheirNode) {
  add_synced_worker();
  undo_after(4s, unplug_host(0, false));
  EXPECT_EQ(read_events(1, 1s),
            (Lines{"suspect n0/w", "failed n0/w node-failed", "recovered n0/w"}));
}

TEST_F(Workers, LaterNodeEventsKeepWorkerFailed) {
  add_synced_worker();
  power_off(0);
  run_for(4s);
  add_agent(0, 1);
  EXPECT_EQ(read_events(1, 1min), (Lines{"suspect n0/w", "failed n0/w node-failed"}));
}

TEST_F(Workers, RestartedAgentResumesRunningWorkers) {
  const Worker survivor = add_synced_worker({.name = "stays"});
  add_synced_worker({.name = "lost"});
  kill_agent(0);
  get_context().hosts[0].worker_checkpoint.clear();
  EXPECT_EQ(read_events(1, 5s),
            (Lines{"suspect n0/lost agent-lost", "suspect n0/stays agent-lost"}));
  add_agent(0, 1);
  connect_client(0, survivor.pid)
      .send_request(local::RegisterWorker{.name = "stays", .instance = survivor.instance});
  EXPECT_EQ(read_events(1, 4900ms), Lines{"cleared n0/stays"});
  EXPECT_EQ(read_events(1, 200ms), Lines{"failed n0/lost agent-lost"});
}

TEST_F(Workers, PausedObserverPostponesTimeouts) {
  const Worker resumed = add_synced_worker(make_rank_request(0, 3));
  add_synced_worker(make_rank_request(1, 3));
  kill_agent(0);
  get_context().hosts[0].worker_checkpoint.clear();
  read_events(1);
  const auto resume = pause_agent(1);
  run_for(1min);  // fills the socket, so the new agent's pages must be pulled
  add_agent(0, 2);
  local::RegisterWorker request = make_rank_request(0, 3);
  request.instance = resumed.instance;
  connect_client(0, resumed.pid).send_request(request);
  start_worker(0, make_rank_request(2, 3));
  undo_after(1min, resume);
  EXPECT_EQ(read_events(1, 2s),
            (Lines{"cleared n0/r0", "joined n0/r2", "failed n0/r1 agent-lost"}));
}

TEST_F(Workers, CheckpointReportsExitsDuringAgentDowntime) {
  const Worker worker = add_synced_worker();
  kill_agent(0);
  end_worker(worker, 1);
  run_for(1s);
  add_agent(0, 1);
  EXPECT_THAT(get_events(0), Contains("failed n0/w exited").Times(1));
  EXPECT_EQ(read_events(1), (Lines{"suspect n0/w agent-lost", "failed n0/w exited"}));
}

TEST_F(Workers, RebootLosesCheckpoint) {
  add_synced_worker();
  power_off(0);
  add_agent(0, 1);
  EXPECT_EQ(read_events(1, 11s), (Lines{"suspect n0/w agent-lost", "failed n0/w agent-lost"}));
  EXPECT_THAT(list_workers(0), IsEmpty());
}

TEST_F(Workers, MissedExitIsInferredFromRecordRemoval) {
  const Worker worker = add_synced_worker();
  const auto resume = pause_agent(1);
  run_for(1min);  // fills the socket
  end_worker(worker, 1);
  undo_after(kRetention + 1min, resume);
  EXPECT_EQ(read_events(1, 2s), Lines{"failed n0/w exited"});
  EXPECT_THAT(list_workers(1), IsEmpty());
}

TEST_F(Workers, PortDownMarksRailDownForRemoteWorkersOnly) {
  add_synced_worker(make_rank_request(0, 0));
  get_node(0)->call_engine(
      [](swim::Engine& engine, Instant now) { engine.set_port_state(PortState::kDown, now); });
  run_for(100ms);
  const auto get_down_rails = [&](HostId host) {
    return table::get_rails_down(
        get_table(host), lookup_rank_entry(get_table(host), table::make_group_key("g"), Rank(0)));
  };
  EXPECT_EQ(get_down_rails(1), table::to_rail_bit(Rail::kPsm2));
  EXPECT_EQ(get_down_rails(0), 0U) << "a worker on the same node needs no fabric";
}

// Groups.

TEST_F(Workers, UnregisteredRankIsMissingThenFails) {
  local::RegisterWorker first = make_rank_request(0, 3);
  first.launch_timeout = 5s;
  add_synced_worker(first);
  EXPECT_EQ(check_rank(1, 1), "missing");
  EXPECT_EQ(check_rank(1, 3), "unknown");
  EXPECT_EQ(get_status(1).workers[std::size_t(State::kMissing)], 2U);
  start_worker(1, make_rank_request(1, 3));
  EXPECT_EQ(read_events(1, 6s), (Lines{"joined n1/r1", "failed ?/g.2 launch-failed"}));
  EXPECT_EQ(check_rank(1, 2), "failed launch-failed");
  start_worker(1, make_rank_request(2, 3));
  EXPECT_EQ(check_rank(1, 2), "alive");
  EXPECT_THAT(list_workers(1), Not(Contains("?/g.2")));
}

TEST_F(Workers, IsolationSuspendsLaunchTimeout) {
  add_synced_worker(make_rank_request(0, 2));
  undo_after(5min, unplug_host(1, true));
  run_for(59s);
  EXPECT_EQ(check_rank(1, 1), "missing");
  run_for(2s);
  EXPECT_EQ(check_rank(1, 1), "failed launch-failed");
}

TEST_F(Workers, RankStatusIsRetainedWhileGroupIsLive) {
  const Worker first = add_synced_worker(make_rank_request(0, 2));
  const Worker survivor = start_worker(1, make_rank_request(1, 2));
  end_worker(first, 9);
  run_for(2 * kRetention + 1min);
  EXPECT_EQ(check_rank(0, 0), "failed exited");
  leave_cluster(0);
  run_for(2 * kRetention + 1min);
  ASSERT_THAT(get_events(1), Contains("dropped n0"));
  EXPECT_EQ(check_rank(1, 0), "failed exited");
  EXPECT_EQ(list_members(1).at("n0/r0").exit_code, 9);
  end_worker(survivor, 0);
  run_for(kRetention + 1min);
  EXPECT_EQ(check_rank(1, 0), "unknown");
  EXPECT_THAT(list_workers(1), IsEmpty());
}

TEST_F(Workers, RankRestartedOnAnotherNodeTakesPrecedence) {
  add_synced_worker(make_rank_request(0, 1));
  start_worker(1, make_rank_request(0, 1));
  power_off(0);
  EXPECT_THAT(read_events(1, 4s), Contains("failed n0/r0 node-failed"));
  EXPECT_EQ(check_rank(1, 0), "alive");
}

TEST_F(Workers, ForgottenWorkerReappearsOnlyIfLive) {
  add_synced_worker();
  const auto replug = unplug_host(0, false);
  EXPECT_THAT(read_events(1, 4s), Contains("failed n0/w node-failed"));
  send_request(2, local::Forget{"n0/w"});
  run_for(100ms);
  EXPECT_THAT(list_workers(1), IsEmpty());
  replug();
  EXPECT_EQ(read_events(1, 1s), Lines{"joined n0/w"});
}

TEST_F(Workers, ChurnLeaksNoRecords) {
  for (int round = 0; round < 2500; ++round) {
    const Worker worker = start_worker(0, {.program = "reco"});
    end_worker(worker, 0);
    worker.client.disconnect();
    ASSERT_LE(get_node(0)->collect_status().report.workers[std::size_t(State::kLeft)],
              workers::kMaxEndedOnNode + 1);
  }
  run_for(1s);
  EXPECT_GT(get_status(1).workers[std::size_t(State::kLeft)], 0U);
  run_for(kRetention + 1min);
  for (const HostId host : {0, 1}) EXPECT_THAT(list_workers(host), IsEmpty());
  EXPECT_THAT(get_context().hosts[0].worker_checkpoint, IsEmpty());
}

}  // namespace
}  // namespace rollcall::sim
