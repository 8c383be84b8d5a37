#include <ranges>

#include "codec/agreement/limits.h"
#include "tests/simulation/agreement/agreement_fixture.h"

namespace rollcall::sim {
namespace {

using local::EpochState;
using local::ErrorCode;
using testing::HasSubstr;

TEST(Epochs, UnusedClusterSendsAndWritesNothing) {
  AgreementCluster cluster(5);
  cluster.connect_client(0).send_request(local::RegisterWorker{.name = "w", .group = "g"});
  EXPECT_EQ(cluster.send_request(0, local::ListLocks{}), local::Response(local::LockList{}));
  cluster.reboot_host(1);
  cluster.run_for(5s);
  EXPECT_EQ(cluster.get_context().unicast_count, 0U);
  for (const SimulatedHost& host : cluster.get_context().hosts) {
    const AgreementFiles& files = host.agreement_files;
    EXPECT_TRUE(files.log_checkpoint.empty() && files.worker_checkpoint.empty() &&
                files.state_files.empty());
  }
}

TEST(Epochs, ExitTakesFourHopsAndLogIsThenSilent) {
  AgreementCluster cluster(8);
  cluster.form_group();
  EXPECT_EQ(cluster.get_status(0).agreement.voters.size(), 7U);
  const HostId victim = (cluster.get_leader() + 1) % 8;
  const std::uint64_t before = cluster.get_context().unicast_count;
  cluster.kill_process(victim, cluster.workers[victim].pid);
  cluster.workers[victim].follower->disconnect();
  cluster.run_for(4 * 300us);
  EXPECT_TRUE(cluster.have_epoch_without({victim}));
  // A proposal, three entries and their replies, and seven commits.
  EXPECT_EQ(cluster.get_context().unicast_count - before, 14U);
  cluster.run_for(100ms);
  const std::uint64_t settled = cluster.get_context().unicast_count;
  cluster.run_for(60s);
  EXPECT_EQ(cluster.get_context().unicast_count, settled);
}

TEST(Epochs, ExitIsCommittedWhenLeaderIsKilledToo) {
  AgreementCluster cluster(32);
  cluster.form_group();
  const HostId leader = cluster.get_leader();
  const HostId victim = (leader + 1) % 32;
  cluster.workers[victim].follower->disconnect();
  cluster.kill_agent(leader);
  cluster.kill_process(victim, cluster.workers[victim].pid);
  cluster.run_for(10ms);
  for (AgreementCluster::Worker& worker : cluster.workers) {
    if (worker.host == leader || worker.host == victim) continue;
    EXPECT_EQ(cluster.get_epoch(worker).member_count, 31U);
  }
}

TEST(Epochs, HostsLostTogetherGiveOneEpoch) {
  AgreementCluster cluster(9);
  for (std::uint32_t rank = 0; rank < 72; ++rank)
    cluster.start_worker(rank < 64 ? 8 : rank - 64, rank, 72);
  ASSERT_TRUE(cluster.wait_for_epoch_without({}, 1s));
  for (const HostId host : {3, 8}) cluster.power_off(host);
  ASSERT_TRUE(cluster.wait_for_epoch_without({3, 8}, 3250ms));
  EXPECT_EQ(cluster.get_epoch(cluster.workers[64]).number, 2U);
}

TEST(Epochs, SuspicionLossAndRestartsExcludeNobody) {
  AgreementCluster cluster(5);
  cluster.form_group();
  cluster.undo_after(2s, cluster.unplug_host(cluster.get_leader(), false));
  cluster.undo_after(20s, cluster.set_packet_loss(0.3));
  cluster.kill_agent(2);
  cluster.run_for(9s);
  for (const HostId host : {0, 1, 3, 4}) cluster.kill_agent(host);
  for (AgreementCluster::Worker& worker : cluster.workers) {
    cluster.add_agent(worker.host);
    cluster.follow_epochs(worker);
  }
  cluster.run_for(15s);
  EXPECT_TRUE(cluster.have_epoch_without({}));
  EXPECT_EQ(cluster.get_epoch(cluster.workers[0]).number, 1U);
}

TEST(Epochs, LeaderThatReceivesNothingExcludesOnlyItself) {
  AgreementCluster cluster(5);
  cluster.form_group();
  const HostId leader = cluster.get_leader();
  std::vector<Cluster::UndoFault> undos;
  for (const HostId host : list_hosts(0, 5)) undos.push_back(cluster.block_path(host, leader));
  cluster.run_for(30s);
  EXPECT_EQ(cluster.get_epoch(cluster.workers[leader]).state, EpochState::kBlocked);
  for (const Cluster::UndoFault& undo : undos) undo();
  cluster.run_for(5s);
  for (AgreementCluster::Worker& worker : cluster.workers) {
    if (worker.host == leader) continue;
    const local::EpochReport epoch = cluster.get_epoch(worker);
    EXPECT_EQ(epoch.members.at(epoch.own_index.value()).since_epoch, 1U);
  }
}

TEST(Epochs, OneWayLinkToLeaderOnlyDelaysCommit) {
  AgreementCluster cluster(3);
  cluster.form_group();
  const HostId victim = (cluster.get_leader() + 1) % 3;
  cluster.block_path(victim, cluster.get_leader());
  cluster.run_for(10s);
  cluster.workers[victim].follower->disconnect();
  cluster.kill_process(victim, cluster.workers[victim].pid);
  EXPECT_TRUE(cluster.wait_for_epoch_without({victim}, 100ms));
}

TEST(Epochs, MinorityIsBlockedThenExcludedAndRejoins) {
  AgreementCluster cluster(5);
  cluster.form_group();
  const HostId leader = cluster.get_leader();
  const HostId other = (leader + 1) % 5;
  const Cluster::UndoFault heal = cluster.partition_hosts({leader, other});
  ASSERT_TRUE(cluster.wait_for_epoch_without({leader, other}, 4s));
  AgreementCluster::Worker& worker = cluster.workers[other];
  Client& agree = cluster.start_request(
      other, local::Agree{.worker = worker.instance, .call_id = 1, .timeout = 1s});
  cluster.undo_after(2s, heal);
  EXPECT_EQ(cluster.take_error(agree), ErrorCode::kNoQuorum);
  cluster.run_for(2s);
  cluster.get_epoch(worker);
  EXPECT_THAT(worker.reports | std::views::transform(&local::EpochReport::state) |
                  std::ranges::to<std::vector>(),
              ElementsAre(EpochState::kActive, EpochState::kBlocked, EpochState::kExcluded));

  cluster.start_request(other, local::Rejoin{worker.instance});
  ASSERT_TRUE(cluster.wait_for_epoch_without({leader}, 100ms));
  const local::EpochReport epoch = cluster.get_epoch(worker);
  EXPECT_EQ(epoch.members.at(*epoch.own_index).since_epoch, epoch.number);
}

TEST(Epochs, PromotedSpareRejoinsAtItsOwnRank) {
  AgreementCluster cluster(3);
  cluster.form_group();
  const std::uint32_t pid = cluster.get_context().hosts[1].start_process();
  const local::Response registered =
      cluster.connect_client(1, pid).send_request(local::RegisterWorker{.name = "spare"}).at(0);
  const std::uint64_t instance = std::get<local::Registered>(registered).member.instance;
  const auto await_rank = [&](const local::Request& request) {
    Client& client = cluster.start_request(1, request);
    cluster.run_for(100ms);
    const auto epoch = std::get<local::EpochReport>(client.take_responses().at(0));
    return epoch.members.at(epoch.own_index.value()).rank;
  };
  cluster.kill_process(2, cluster.workers[2].pid);
  EXPECT_EQ(await_rank(local::OfferSpare{instance, "g"}), 2U);
  cluster.undo_after(4s, cluster.unplug_host(1, false));
  cluster.run_for(2s);
  EXPECT_EQ(await_rank(local::Rejoin{instance}), 2U);
}

TEST(Epochs, SecondRunUnderSameNameWaitsForAllRanks) {
  for (const std::uint32_t first_size : {3, 4}) {
    for (const bool first_run_uses_log : {true, false}) {
      AgreementCluster cluster(3);
      for (std::uint32_t rank = 0; rank < first_size; ++rank)
        cluster.start_worker(rank % 3, rank, first_size, first_run_uses_log);
      cluster.run_for(1s);
      cluster.end_workers();
      for (const HostId host : list_hosts(0, 3)) {
        cluster.start_worker(host, host, 3);
        cluster.run_for(1s);
      }
      for (AgreementCluster::Worker& worker : cluster.workers) {
        cluster.get_epoch(worker);
        EXPECT_EQ(worker.reports.at(0).member_count, 3U) << first_size << first_run_uses_log;
      }
    }
  }
}

TEST(Epochs, SecondRunFormsWithoutRankThatEndedInItOrMissedLaunchTimeout) {
  AgreementCluster cluster(3);
  cluster.form_group();
  for (const bool is_launched : {true, false}) {
    cluster.end_workers();
    for (const HostId host : {0, 1}) cluster.start_worker(host, host, 3);
    EXPECT_FALSE(cluster.wait_for_epoch_without({2}, is_launched ? 1s : 59s));
    if (is_launched) {
      cluster.kill_process(2, cluster.start_worker(2, 2, 3, false).pid);
      cluster.workers.pop_back();
    }
    EXPECT_TRUE(cluster.wait_for_epoch_without({2}, 1100ms));
  }
}

TEST(Epochs, FourNodesSurviveAnyTwoLossesInTurn) {
  for (const HostId first : list_hosts(0, 4)) {
    AgreementCluster cluster(4);
    cluster.form_group();
    cluster.power_off(first);
    ASSERT_TRUE(cluster.wait_for_epoch_without({first}, 4s));
    cluster.run_for(200ms);
    const HostId second = cluster.get_leader((first + 1) % 4);
    cluster.power_off(second);
    EXPECT_TRUE(cluster.wait_for_epoch_without({first, second}, 4s));
  }
}

TEST(Epochs, ForcedForgetStartsGenerationThatExcludesEarlierWorkers) {
  AgreementCluster cluster(3);
  cluster.form_group();
  for (const HostId host : {1, 2}) cluster.power_off(host);
  cluster.run_for(15s);
  EXPECT_EQ(cluster.take_error(cluster.start_request(0, local::ForceForget{{"n0"}})),
            ErrorCode::kWrongState);
  Client& insufficient = cluster.start_request(0, local::ForceForget{{"n1"}, 1s});
  cluster.run_for(2s);
  EXPECT_EQ(cluster.take_error(insufficient), ErrorCode::kNoQuorum);

  Client& sufficient = cluster.start_request(0, local::ForceForget{{"n2"}});
  cluster.run_for(500ms);
  EXPECT_THAT(sufficient.take_responses(), ElementsAre(local::Done{}));
  const local::EpochReport epoch = cluster.get_epoch(cluster.workers[0]);
  EXPECT_EQ(epoch.state, EpochState::kExcluded);
  EXPECT_GT(epoch.number >> agreement::kCounterBits, 0U);
  cluster.start_request(0, local::Rejoin{cluster.workers[0].instance});
  EXPECT_TRUE(cluster.wait_for_epoch_without({1, 2}, 100ms));
}

TEST(Epochs, LearnersFollowAndLateNodeFetchesSnapshot) {
  AgreementCluster cluster(80);
  cluster.form_group();
  EXPECT_EQ(cluster.get_status(0).agreement.voters.size(), 63U);
  const std::vector<std::string> voters = cluster.get_status(0).agreement.voters;
  const HostId leader = cluster.get_leader();
  cluster.power_off(leader);
  ASSERT_TRUE(cluster.wait_for_epoch_without({leader}, 3200ms));
  for (const HostId host : list_hosts(0, 80)) {
    if (std::ranges::contains(voters, to_host_name(host))) continue;
    cluster.power_off(host);
    cluster.add_agent(host, parse_host_name(voters.at(voters.front() == to_host_name(leader))));
    Client& observer = cluster.start_request(host, local::GetEpoch{"g"});
    cluster.run_for(300ms);
    EXPECT_EQ(std::get<local::EpochReport>(observer.take_responses().at(0)).state,
              EpochState::kActive);
  }
}

TEST(Bootstrap, NodeWithHungDiskDoesNotBlockTheOthers) {
  for (const HostId hung_host : list_hosts(0, 3)) {
    AgreementCluster cluster(3);
    cluster.get_files(hung_host).is_disk_hung = true;
    for (const HostId host : list_hosts(0, 3)) cluster.start_worker(host, host, 3);
    EXPECT_TRUE(cluster.wait_for_epoch_without({}, 10s)) << "hung_host " << hung_host;
  }
}

TEST(Bootstrap, TimeoutWithAllNodesAliveNamesStateFiles) {
  AgreementCluster cluster(3);
  for (const HostId host : {0, 1}) cluster.get_files(host).is_disk_hung = true;
  Client& caller = cluster.start_request(2, local::GetEpoch{.group = "g", .timeout = 5s});
  cluster.run_for(6s);
  EXPECT_THAT(cluster.take_refusal(caller).text, HasSubstr("state files"));
}

TEST(Bootstrap, LogOfEarlierHostSetIsReportedWithItsFiles) {
  AgreementCluster cluster(3, 1, 2);
  auto holder = cluster.request_lock(0);
  ASSERT_TRUE(cluster.wait_for_lease(holder, 1s));
  for (const HostId host : list_hosts(0, 3)) cluster.power_off(host);
  const Cluster::StartOptions options{.seeds = {3}, .expected_node_count = 5};
  cluster.get_files(1).state_files.clear();  // a replacement, with the same name
  for (const HostId host : {3, 4, 1}) cluster.start_agent(host, options);
  cluster.start_request(3, local::GetEpoch{"g"});
  cluster.run_for(3s);
  cluster.start_agent(0, options);
  Client& caller = cluster.start_request(0, local::GetEpoch{"g"});
  cluster.run_for(3s);
  const local::Refused error = cluster.take_refusal(caller);
  EXPECT_EQ(error.code, ErrorCode::kClusterMismatch);
  EXPECT_THAT(error.text, HasSubstr("delete 'state-file' and 'log-checkpoint'"));

  cluster.kill_agent(0);
  cluster.get_files(0).state_files.clear();
  cluster.get_files(0).log_checkpoint.clear();
  cluster.start_agent(0, options);
  Client& observer = cluster.start_request(0, local::OpenGroup{"g"});
  cluster.run_for(1s);
  EXPECT_TRUE(std::holds_alternative<local::GroupOpened>(observer.take_responses().at(0)));
  EXPECT_EQ(cluster.get_status(0).agreement.quorum, local::QuorumState::kAvailable);
}

TEST(Bootstrap, TakesMajorityOfRosterAndCountsNoOtherNode) {
  AgreementCluster cluster(0, 1, 5);
  const Cluster::StartOptions options{
      .seeds = {0},
      .roster = {{"n0", kAgentPort}, {"n1", kAgentPort}, {"n2", kAgentPort}},
      .expected_node_count = 0};
  for (const HostId host : {0, 3, 4}) cluster.start_agent(host, options);
  AgreementCluster::Worker& worker = cluster.start_worker(3, 0, 1);
  cluster.run_for(10s);
  EXPECT_EQ(cluster.get_epoch(worker).number, 0U);
  cluster.start_agent(1, options);
  cluster.run_for(1s);
  EXPECT_EQ(cluster.get_epoch(worker).number, 1U);
}

TEST(Bootstrap, UnknownClusterSizeFailsAtOnce) {
  AgreementCluster cluster(0, 1, 1);
  cluster.start_agent(0, {.seeds = {0}, .expected_node_count = 0});
  for (const local::Request& request : std::vector<local::Request>{
           local::GetEpoch{"g"}, local::Agree{1, 1}, local::AcquireLock{"a", 1, 0, "x"}}) {
    const auto error = std::get<local::Refused>(cluster.send_request(0, request));
    EXPECT_EQ(error.code, ErrorCode::kClusterSizeUnknown);
    EXPECT_THAT(error.text, HasSubstr("--expect-nodes"));
  }
}

TEST(Bootstrap, ConflictingClusterSizesFailEveryCaller) {
  AgreementCluster cluster(0, 1, 12);
  for (const HostId host : list_hosts(0, 12)) {
    cluster.start_agent(host, {.seeds = {0}, .expected_node_count = host == 5 ? 11 : 12});
  }
  cluster.run_for(1s);
  std::vector<Client*> callers;
  for (const HostId host : list_hosts(0, 12))
    callers.push_back(&cluster.start_request(host, local::GetEpoch{"g"}));
  cluster.run_for(2s);
  for (Client* caller : callers)
    EXPECT_EQ(cluster.take_error(*caller), ErrorCode::kClusterMismatch);
}

TEST(Epochs, ConflictingGroupSizesFailEveryCaller) {
  AgreementCluster cluster(3);
  for (const HostId host : {0, 1}) cluster.start_worker(host, host, 2 + host);
  Client& observer = cluster.start_request(2, local::GetEpoch{"g"});
  cluster.run_for(1s);
  EXPECT_EQ(cluster.take_error(observer), ErrorCode::kSizeConflict);
  for (AgreementCluster::Worker& worker : cluster.workers) {
    EXPECT_EQ(cluster.take_error(*worker.follower), ErrorCode::kSizeConflict);
  }
}

}  // namespace
}  // namespace rollcall::sim
