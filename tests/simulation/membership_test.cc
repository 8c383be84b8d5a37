#include <deque>

#include "membership/swim/state/record_pool.h"
#include "tests/simulation/cluster_fixture.h"

namespace rollcall::sim {
namespace {

std::uint64_t get_rejected_count(const ClusterFixture& cluster, HostId host,
                                 RejectReason reject_reason) {
  return cluster.get_report(host).counters.rejected_counts.at(std::size_t(reject_reason));
}

TEST(Joining, ConcurrentJoinsConvergeWithBoundedSeedTraffic) {
  ClusterFixture cluster(1000);
  cluster.set_service_host_count(16);
  for (const HostId host : list_hosts(0, 1000)) cluster.start_agent(host, {.seeds = {0}});
  ASSERT_TRUE(cluster.assert_converges(2s));
  EXPECT_EQ(cluster.count_events("suspect"), 0);
  std::uint64_t total_bytes = 0;
  for (const HostId host : list_hosts(0, 1000)) total_bytes += cluster.get_bytes_sent(host);
  EXPECT_LT(cluster.get_bytes_sent(0), total_bytes / 10);
}

TEST(Joining, ConvergesUnderLossWithAllNodesAsSeeds) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    ClusterFixture cluster(40, kFastTimers, seed);
    cluster.set_packet_loss(0.3);
    for (const HostId host : list_hosts(0, 40))
      cluster.start_agent(host, {.seeds = list_hosts(0, 40)});
    EXPECT_TRUE(cluster.assert_converges(10s)) << seed;
  }
}

TEST(Joining, ConvergesWhenOnlyOneAgentHasSeeds) {
  ClusterFixture cluster(100);
  for (const HostId host : list_hosts(1, 100)) cluster.start_agent(host, {});
  cluster.start_agent(0, {.seeds = list_hosts(0, 100)});
  EXPECT_TRUE(cluster.assert_converges(2s));
}

TEST(Joining, JoinerReceivesTombstonesFromOlderCluster) {
  ClusterFixture cluster(4);
  for (const HostId host : list_hosts(0, 3)) cluster.start_agent(host, {.seeds = {0}});
  cluster.run_for(5min);
  cluster.kill_agent(2);
  cluster.run_for(10s);
  cluster.start_agent(3, {.seeds = {0}});
  ASSERT_TRUE(cluster.assert_converges(50ms));
  cluster.run_for(50ms);
  EXPECT_THAT(cluster.get_events(3), Contains("failed n2 crashed"));
}

TEST(Joining, SlowSeedIsNotProbedAndSendsViewOnce) {
  constexpr HostId kJoiningHost = 150;
  const auto count_view_packets = [](Duration pause) {
    ClusterFixture cluster(kJoiningHost + 1);
    for (const HostId host : list_hosts(0, kJoiningHost)) cluster.start_agent(host, {.seeds = {0}});
    cluster.run_for(3s);
    cluster.start_agent(kJoiningHost, {.seeds = {0}});
    EXPECT_TRUE(cluster.run_until(
        [&] { return cluster.get_report(kJoiningHost).counters.pull_count > 0; }, 1s, 50us));
    cluster.undo_after(pause, cluster.pause_agent(0));
    EXPECT_EQ(cluster.get_report(kJoiningHost).counters.probe_count, 0);
    const std::uint64_t before =
        cluster.get_report(kJoiningHost).counters.rails.udp.packets_received;
    EXPECT_TRUE(cluster.assert_converges(50ms));
    return cluster.get_report(kJoiningHost).counters.rails.udp.packets_received - before;
  };
  EXPECT_LT(count_view_packets(500ms), 2 * count_view_packets(0ms));
}

TEST(Joining, RejectsOtherClusterAtMemberAddress) {
  ClusterFixture cluster(3);
  cluster.start_cluster();
  cluster.kill_agent(2);
  cluster.start_agent(2, {.seeds = {0, 1}, .cluster_name = "other"});
  cluster.run_for(2s);
  EXPECT_THAT(cluster.get_events(2), ElementsAre("joined n2"));
  EXPECT_EQ(cluster.count_events("joined"), 1);
  EXPECT_GT(get_rejected_count(cluster, 0, RejectReason::kClusterMismatch), 0);
}

TEST(LocalIdentity, FastRestartEmitsFailedAndJoinedDespiteClockSkew) {
  for (const Duration clock_error : {0h, -1h}) {
    ClusterFixture cluster(8);
    cluster.start_cluster();
    cluster.power_off(1);
    cluster.start_agent(1, {.seeds = {0}, .wall_clock_error = clock_error});
    ASSERT_TRUE(cluster.assert_converges(50ms));
    EXPECT_THAT(cluster.get_events(5), ElementsAre("failed n1 restarted", "joined n1"));
  }
}

TEST(LocalIdentity, PeersReconnectToNodeRestartedWithoutSeeds) {
  ClusterFixture cluster(8);
  cluster.start_cluster();
  cluster.power_off(1);
  cluster.run_for(1s);
  cluster.start_agent(1, {});
  EXPECT_TRUE(cluster.assert_converges(5s));
}

TEST(Dissemination, SlotUpdateIsDeliveredExactlyOnceUnderLoss) {
  ClusterFixture cluster(32);
  cluster.start_cluster();
  cluster.set_packet_loss(0.3);
  for (std::uint16_t slot = 0; slot < 20; ++slot) {
    cluster.write_slot(3, slot, "text",
                       slot % 2 == 0 ? swim::Urgency::kUrgent : swim::Urgency::kBulk);
  }
  ASSERT_TRUE(cluster.assert_converges(5s));
  EXPECT_EQ(cluster.count_events("posted n3"), 32 * 20);
}

TEST(Dissemination, LastSlotUpdateOfCrashedNodeReachesAllOrNone) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    ClusterFixture cluster(8, kFastTimers, seed);
    cluster.start_cluster();
    cluster.set_packet_loss(0.3);
    cluster.write_slot(3, 0, "abort");
    cluster.run_for(1ms);
    cluster.kill_agent(3);
    cluster.run_for(5s);
    EXPECT_THAT(cluster.count_events("posted"), testing::AnyOf(1, 8)) << seed;
  }
}

TEST(Dissemination, LastSlotUpdateOfLeftNodeIsDeliveredAfterPartitionHeals) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    ClusterFixture cluster(8, kFastTimers, seed);
    cluster.start_cluster();
    const auto heal = cluster.partition_hosts({0, 1, 2, 3});
    cluster.run_for(1s);
    cluster.write_slot(3, 0, "abort");
    cluster.leave_cluster(3);
    cluster.undo_after(10s, heal);
    cluster.run_for(3s);
    EXPECT_EQ(cluster.count_events("posted"), 8) << seed;
  }
}

TEST(Replay, ReplayedPacketsNeitherMaskNorRevertFailure) {
  ClusterFixture cluster(4);
  cluster.start_cluster();
  std::vector<std::pair<HostId, Bytes>> recorded;
  cluster.get_context().packet_tap = [&](HostId from, HostId to, ByteView packet) {
    if (from == 1) recorded.emplace_back(to, Bytes(packet.begin(), packet.end()));
  };
  cluster.run_for(2s);
  // These packets are dropped, so no receiver has recorded their stamps.
  const auto replug = cluster.unplug_host(1, false);
  cluster.undo_after(200ms, replug);
  cluster.run_for(1s);
  cluster.get_context().packet_tap = {};
  cluster.power_off(1);
  cluster.clear_events();
  for (int round = 0; round < 100; ++round) {
    for (const auto& [to, packet] : recorded)
      cluster.get_node(round % 2 == 0 ? to : 0)->receive_udp(to_address(1), packet);
    cluster.run_for(4ms);
  }
  EXPECT_THAT(cluster.get_events(0),
              ElementsAre("suspect n1 unreachable", "failed n1 unreachable"));
  EXPECT_GT(get_rejected_count(cluster, 0, RejectReason::kReplayed), 0);
  EXPECT_GT(get_rejected_count(cluster, 0, RejectReason::kMisaddressed), 0);
}

TEST(LongRuns, ChurnLeavesNoRecordsOrExtraTraffic) {
  constexpr HostId kTransientCount = 1500;
  ClusterFixture cluster(3 + kTransientCount);
  for (const HostId host : list_hosts(0, 3)) cluster.start_agent(host, {.seeds = {0}});
  cluster.run_for(1s);
  const std::uint64_t baseline_bytes = cluster.measure_bytes_sent(1, 10s);
  for (const HostId transient_host : list_hosts(3, 3 + kTransientCount)) {
    cluster.start_agent(transient_host, {.seeds = {0}});
    cluster.run_for(200ms);
    cluster.leave_cluster(transient_host);
  }
  cluster.run_for(11min);
  EXPECT_EQ(cluster.count_events("failed"), 0);
  EXPECT_THAT(cluster.get_events(1),
              Contains(testing::StartsWith("dropped")).Times(kTransientCount));
  EXPECT_NEAR(cluster.measure_bytes_sent(1, 10s), baseline_bytes, baseline_bytes / 10.0);
}

TEST(LongRuns, RecordPoolShrinksToHighestUsedNameId) {
  swim::RecordPool pool;
  const auto intern_name = [&](int number) {
    const std::string name = std::to_string(number);
    return pool.intern_record({.name = name}, peer::hash_to_position(name));
  };
  std::deque<swim::RecordPtr> records;
  for (int number = 0; number < 1000; ++number) records.push_back(intern_name(number));
  records.erase(records.begin() + 2, records.end() - 1);
  const swim::RecordPtr new_record = intern_name(1000);
  EXPECT_EQ(new_record->id, 2);
  EXPECT_EQ(pool.get_id_limit(), 1000);
  records.pop_back();
  EXPECT_EQ(pool.get_id_limit(), 3);
  EXPECT_EQ(intern_name(1001)->id, 3);
}

}  // namespace
}  // namespace rollcall::sim
