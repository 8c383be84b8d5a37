// Packets and silences that the engine must not take as evidence.

#include "tests/simulation/cluster_fixture.h"

namespace rollcall::sim {
namespace {

// Runs for `duration`, and returns the datagrams that host 1 sent to host 0, lost ones included.
std::vector<Bytes> record_packets(Cluster& cluster, Duration duration) {
  std::vector<Bytes> packets;
  cluster.get_context().packet_tap = [&](HostId from, HostId to, ByteView packet) {
    if (from == 1 && to == 0) packets.emplace_back(std::from_range, packet);
  };
  cluster.run_for(duration);
  cluster.get_context().packet_tap = {};
  EXPECT_THAT(packets, Not(IsEmpty()));
  return packets;
}

TEST(Evidence, PacketForEarlierGenerationIsRejected) {
  ClusterFixture cluster(2);
  cluster.start_cluster();
  const std::vector<Bytes> packets = record_packets(cluster, 1s);
  cluster.power_off(0);
  cluster.start_agent(0, {});
  for (const Bytes& packet : packets) cluster.get_node(0)->receive_udp(to_address(1), packet);
  EXPECT_EQ(
      cluster.get_report(0).counters.rejected_counts.at(std::size_t(RejectReason::kMisaddressed)),
      packets.size());
}

TEST(Evidence, DelayedPacketDoesNotClearSuspicion) {
  ClusterFixture cluster(2, {});
  cluster.start_cluster();
  cluster.unplug_host(1, false);
  const Bytes packet = record_packets(cluster, 500ms).back();
  cluster.run_for(1100ms);
  const std::uint64_t received_count = cluster.get_report(0).counters.rails.udp.packets_received;
  cluster.get_node(0)->receive_udp(to_address(1), packet);
  EXPECT_EQ(cluster.get_report(0).counters.rails.udp.packets_received, received_count + 1);
  EXPECT_THAT(cluster.get_events(0), ElementsAre("suspect n1 unreachable"));
}

TEST(Evidence, LabelOfAnotherClusterIsNotAnswered) {
  ClusterFixture cluster(2);
  std::array<int, 2> label_counts{};
  cluster.get_context().packet_tap = [&](HostId from, HostId, ByteView packet) {
    if (packet.size() == PacketCipher::kPrefixBytes) ++label_counts.at(from);
  };
  cluster.start_agent(0, {});
  cluster.start_agent(1, {.seeds = {0}, .cluster_name = "other"});
  cluster.run_for(1s);
  EXPECT_THAT(label_counts, ElementsAre(testing::Gt(0), 0));
}

TEST(Evidence, LinkResetDuringShortPauseIsNoCrash) {
  for (std::uint64_t seed = 1; seed <= 5; ++seed) {
    ClusterFixture cluster(4, {}, seed);
    cluster.start_cluster();
    cluster.filter_tcp({1}, SimulatedNetwork::Firewall::kResetsTcp);
    cluster.undo_after(180ms, cluster.pause_agent(1));
    cluster.run_for(1s);
    EXPECT_EQ(cluster.count_events("failed"), 0) << seed;
  }
}

TEST(Evidence, OwnPauseDoesNotCountAsSilence) {
  ClusterFixture cluster(3, {});
  cluster.start_cluster();
  cluster.power_off(1);
  cluster.run_for(500ms);
  const auto resume_first = cluster.pause_agent(0);
  cluster.undo_after(5s, cluster.pause_agent(2));
  resume_first();
  cluster.run_for(2s);
  EXPECT_EQ(cluster.count_events("failed"), 0);
  EXPECT_TRUE(cluster.assert_converges(1s));
}

TEST(Evidence, NewerSuspicionDoesNotReviveFailedMember) {
  ClusterFixture cluster(5);
  cluster.start_cluster();
  const auto heal = cluster.partition_hosts({0, 1});
  cluster.run_for(1s);
  cluster.get_node(2)->call_engine(
      [](swim::Engine& engine, Instant now) { engine.set_tags({{"k", "v"}}, now); });
  cluster.run_for(100ms);
  cluster.pause_agent(2);
  cluster.undo_after(1s, heal);
  cluster.run_for(3s);
  EXPECT_THAT(cluster.get_events(3), Contains("suspect n2 stalled"));
  EXPECT_THAT(cluster.get_events(0), Contains("recovered n3"));
  EXPECT_THAT(cluster.get_events(0), Not(Contains(testing::StartsWith("recovered n2"))));
}

TEST(LocalIdentity, SecondAgentWithLiveNameExitsUnnoticed) {
  ClusterFixture cluster(4);
  for (const HostId host : list_hosts(0, 3)) cluster.start_agent(host, {.seeds = {0}});
  cluster.run_for(1s);
  cluster.clear_events();
  cluster.start_agent(3, {.seeds = {0}, .name_host = 1});
  cluster.run_for(1s);
  EXPECT_EQ(cluster.get_context().hosts[3].agent_exit_status, 1);
  EXPECT_THAT(cluster.get_events(0), IsEmpty());
}

}  // namespace
}  // namespace rollcall::sim
