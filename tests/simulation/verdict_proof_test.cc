// What does and does not prove that a member has crashed, is alive, or can hear this node.

#include "codec/peer/message.h"
#include "tests/simulation/cluster_fixture.h"

namespace rollcall::sim {
namespace {

using Firewall = SimulatedNetwork::Firewall;

void kill_proxy(ClusterFixture& cluster, HostId host) {
  cluster.get_context().tcp.close_accepted_links(host);
  cluster.filter_tcp({host}, Firewall::kResetsTcp);
}

TEST(CrashEvidence, KilledProxyCausesNoEvent) {
  ClusterFixture cluster(8);
  cluster.start_cluster();
  kill_proxy(cluster, 1);
  cluster.run_for(5s);
  EXPECT_EQ(cluster.count_events(""), 0);
}

TEST(CrashEvidence, PausedAgentWithoutTcpIsStalled) {
  for (int fault = 0; fault < 3; ++fault) {
    ClusterFixture cluster(8);
    cluster.start_cluster();
    cluster.pause_agent(1);
    if (fault == 0) kill_proxy(cluster, 1);
    if (fault > 0) cluster.filter_tcp({1}, fault == 1 ? Firewall::kDropsTcp : Firewall::kResetsTcp);
    cluster.run_for(11s);
    EXPECT_THAT(cluster.get_events(0), ElementsAre("suspect n1 stalled", "failed n1 stalled"))
        << fault;
  }
}

TEST(CrashEvidence, FirewallThatRefusesBothProtocolsDoesNotCrashAPausedAgent) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    ClusterFixture cluster(8, {}, seed);
    cluster.start_cluster();
    cluster.pause_agent(1);
    cluster.filter_tcp({1}, Firewall::kResetsTcp);
    cluster.get_network().ports[1].rejects_udp = true;
    cluster.run_for(5s);
    EXPECT_EQ(cluster.count_events("failed n1 unreachable"), 7) << seed;
  }
}

TEST(CrashEvidence, CrashWithoutIcmpIsUnreachable) {
  ClusterFixture cluster(8, {});
  cluster.start_cluster();
  cluster.get_network().ports[1].sends_icmp = false;
  cluster.kill_agent(1);
  ASSERT_TRUE(cluster.assert_converges(3100ms));
  EXPECT_EQ(cluster.count_events("failed n1 unreachable"), 7);
}

TEST(CrashEvidence, ExhaustedIcmpRateLimitOnlyDelaysTheVerdict) {
  ClusterFixture cluster(8);
  cluster.start_cluster();
  for (const HostId host : list_hosts(0, 8))
    while (cluster.get_network().try_send_icmp(1, host, cluster.get_now())) continue;
  cluster.kill_agent(1);
  ASSERT_TRUE(cluster.assert_converges(1200ms));
  EXPECT_EQ(cluster.count_events("failed n1 crashed"), 7);
}

TEST(CrashEvidence, RefusalOfAPacketThatThisNodeDidNotSendIsIgnored) {
  ClusterFixture cluster(2);
  cluster.start_cluster();
  cluster.pause_agent(1);
  kill_proxy(cluster, 1);
  cluster.run_for(1ms);
  cluster.get_node(0)->call_engine([](swim::Engine& engine, Instant now) {
    engine.on_udp_refused(to_address(1), Bytes(100), now);
  });
  cluster.run_for(1s);
  EXPECT_EQ(cluster.count_events("failed"), 0);
}

TEST(CrashEvidence, AdjacentCrashesWithoutAnObserverAreCrashes) {
  ClusterFixture cluster(32);
  cluster.start_cluster();
  for (const HostId host : list_hosts(2, 32)) cluster.kill_agent(host);
  ASSERT_TRUE(cluster.assert_converges(2s));
  EXPECT_THAT(cluster.get_events(0), Contains(testing::EndsWith("crashed")).Times(30));
}

TEST(CrashEvidence, VerdictGoesDownOneTree) {
  constexpr std::size_t kHostCount = 100;
  ClusterFixture cluster(kHostCount);
  cluster.start_cluster();
  std::size_t packet_count = 0;
  cluster.get_context().packet_tap = [&](HostId, HostId, ByteView) { ++packet_count; };
  for (const HostId victim : list_hosts(1, 9)) {
    cluster.run_for(1s);
    cluster.clear_events();
    packet_count = 0;
    cluster.kill_agent(victim);
    cluster.run_for(10ms);
    EXPECT_EQ(cluster.count_events("failed"), kHostCount - victim);
    EXPECT_LT(packet_count, kHostCount * 3 / 2) << victim;
  }
}

TEST(CrashEvidence, EitherObserverAloneProvesTheCrash) {
  for (const HostId paused : {0, 1}) {
    ClusterFixture cluster(3);
    cluster.start_cluster();
    cluster.pause_agent(paused);
    cluster.kill_agent(2);
    cluster.run_for(5ms);
    EXPECT_THAT(cluster.get_events(1 - paused), ElementsAre("failed n2 crashed"));
  }
}

TEST(CrashEvidence, LostFinOnlyDelaysTheVerdict) {
  for (const HostId paused : {0, 1}) {
    ClusterFixture cluster(3, {});
    cluster.start_cluster();
    cluster.pause_agent(paused);
    const auto undo_loss = cluster.set_packet_loss(1);
    cluster.kill_agent(2);
    cluster.undo_after(1ms, undo_loss);
    cluster.run_for(1s);
    EXPECT_THAT(cluster.get_events(1 - paused), Contains("failed n2 crashed")) << paused;
  }
}

TEST(CrashEvidence, AgentKilledBeforeAnyLinkIsCrashedAtOnce) {
  for (const HostId size : {2, 8, 100}) {
    for (const bool is_seed : {false, true}) {
      ClusterFixture cluster(size, {});
      cluster.get_network().ports[0].powered = false;  // or each Hello would use an ICMP token
      const std::vector<HostId> seeds = is_seed ? std::vector{0U, 1U} : std::vector{1U};
      for (const HostId host : list_hosts(1, size)) cluster.start_agent(host, {.seeds = seeds});
      cluster.run_for(3s);
      cluster.start_agent(0, {.seeds = {is_seed ? 0U : 1U}});
      ASSERT_TRUE(
          cluster.run_until([&] { return cluster.count_events("joined n0") > 1; }, 10s, 50us));
      EXPECT_THAT(cluster.get_report(0).observers, IsEmpty());
      cluster.kill_agent(0);
      cluster.run_for(15ms);
      EXPECT_EQ(cluster.count_events("failed n0 crashed"), size - 1) << is_seed;
    }
  }
}

TEST(CrashEvidence, FirewallThatStartsToRefuseTheSeedDuringAJoinIsNoCrash) {
  for (const HostId size : {2, 8}) {
    for (const bool is_seed : {false, true}) {
      for (Duration delay = 0us; delay <= 800us; delay += 100us) {
        ClusterFixture cluster(size, {});
        cluster.get_network().ports[0].powered = false;
        const std::vector<HostId> seeds = is_seed ? std::vector{0U, 1U} : std::vector{1U};
        cluster.start_agent(1, {.seeds = seeds});
        for (const HostId host : list_hosts(2, size)) cluster.start_agent(host, {.seeds = {1}});
        cluster.run_for(1s);
        cluster.start_agent(0, {.seeds = {is_seed ? 0U : 1U}});
        const auto has_received = [&] {
          return cluster.get_report(0).counters.rails.udp.packets_received > 0;
        };
        ASSERT_TRUE(cluster.run_until(has_received, 10s, 50us));
        cluster.run_for(delay);
        cluster.get_network().refused.emplace(1, to_address(0));
        cluster.run_for(1s);
        EXPECT_EQ(cluster.count_events("failed"), 0) << size << ' ' << is_seed << ' ' << delay;
      }
    }
  }
}

TEST(CrashEvidence, NewMemberBehindATcpFirewallIsNotCrashed) {
  ClusterFixture cluster(4, {});
  for (const HostId host : list_hosts(1, 4)) cluster.start_agent(host, {.seeds = {1}});
  cluster.run_for(1s);
  cluster.filter_tcp({0}, Firewall::kResetsTcp);
  cluster.start_agent(0, {.seeds = {1}});
  cluster.run_for(1ms);
  cluster.undo_after(1s, cluster.pause_agent(0));
  EXPECT_TRUE(cluster.assert_converges(1s));
  EXPECT_EQ(cluster.count_events("failed"), 0);
}

// Delivers a report that n1 acked a request sent `request_age` ago.
void deliver_indirect_ack(ClusterFixture& cluster, HostId from, HostId to, Duration request_age,
                          Duration packet_age) {
  const NodeRecord& sender = cluster.get_node(from)->get_engine().get_self();
  cluster.get_node(to)->call_engine([&](swim::Engine& engine, Instant now) {
    const peer::Message message{
        .header = {.sender = {peer::hash_to_position(sender.name), sender.generation,
                              sender.address},
                   .target = peer::hash_to_position(engine.get_self().name),
                   .target_generation = engine.get_self().generation,
                   .timestamp = engine.get_cluster_time(now) - packet_age},
        .token = std::uint64_t((now - request_age).time_since_epoch().count()),
        .body = peer::PingReport{peer::hash_to_position("n1"), 1ms, peer::ProbeOutcome::kAcked}};
    const PacketCipher cipher(Cluster::StartOptions().cluster_name,
                              cluster.get_context().hosts[to].key_file);
    peer::PlaintextBuffer plaintext{};
    std::array<std::uint8_t, kMaxDatagramBytes> packet{};
    const auto received_count = engine.get_report().counters.rails.udp.packets_received;
    engine.receive_udp(sender.address,
                       cipher.encrypt_packet(peer::encode_message(message, plaintext), {}, packet),
                       now);
    EXPECT_EQ(engine.get_report().counters.rails.udp.packets_received, received_count + 1);
  });
}

TEST(LifeEvidence, LateIndirectAckDoesNotDelayTheVerdict) {
  // A response to an earlier probe, and a response to this one that was delayed.
  for (const auto& [request_age, packet_age] : {std::pair{2500ms, 0ms}, {1500ms, 1100ms}}) {
    ClusterFixture cluster(3, {});
    cluster.start_cluster();
    cluster.power_off(1);
    cluster.run_for(2s);
    deliver_indirect_ack(cluster, 0, 2, request_age, packet_age);
    deliver_indirect_ack(cluster, 2, 0, request_age, packet_age);
    EXPECT_TRUE(cluster.assert_converges(1200ms)) << request_age;
  }
}

TEST(LifeEvidence, SuspendedHostDoesNotReviveAMemberWhoseTombstoneExpired) {
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    ClusterFixture cluster(5, kFastTimers, seed);
    cluster.start_cluster();
    const auto wake = cluster.suspend_host(seed == 0 ? 0 : 2 + seed);
    cluster.run_for(1s);
    cluster.kill_agent(1);
    cluster.undo_after(11min, wake);
    cluster.clear_events();
    cluster.run_for(5s);
    EXPECT_TRUE(cluster.assert_converges(0s));
    EXPECT_THAT(cluster.get_events(2), Not(Contains(testing::HasSubstr("n1")))) << seed;
  }
}

TEST(SelfRecovery, NodeWithAFinalVerdictReportsRecoveredOnce) {
  // The second pause outlasts the tombstone.
  for (const Duration pause : {Duration(1s), Duration(11min)}) {
    ClusterFixture cluster(4);
    cluster.start_cluster();
    const auto replug = cluster.unplug_host(1, false);
    cluster.run_for(1s);
    cluster.get_node(0)->call_engine(
        [](swim::Engine& engine, Instant now) { EXPECT_TRUE(engine.forget_member("n1", now)); });
    cluster.undo_after(pause, replug);
    ASSERT_TRUE(cluster.assert_converges(2s));
    EXPECT_THAT(cluster.get_events(1), Contains("recovered n1").Times(1));
  }
}

TEST(SelfRecovery, NodeOfAPairLearnsOfTheOthersVerdictUnderLoss) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    ClusterFixture cluster(2, {.fail_after = 250ms, .stall_after = 1s}, seed);
    cluster.start_cluster();
    const auto resume = cluster.pause_agent(1);
    cluster.run_for(4s);
    cluster.set_packet_loss(0.3);
    resume();
    ASSERT_TRUE(cluster.assert_converges(2s));
    EXPECT_THAT(cluster.get_events(1), Contains("recovered n1").Times(1)) << seed;
  }
}

TEST(SelfRecovery, VerdictsOfAnIsolatedNodeDoNotReachTheMajority) {
  ClusterFixture cluster(5);
  cluster.start_cluster();
  cluster.undo_after(15s, cluster.unplug_host(1, true));
  ASSERT_TRUE(cluster.assert_converges(1s));
  EXPECT_THAT(cluster.get_events(1), Contains("failed n0 unreachable"));
  EXPECT_THAT(cluster.get_events(0), Not(Contains("recovered n0")));
}

TEST(Isolation, NodeThatCannotSendIsIsolatedOnceAndFailsNobody) {
  for (const std::size_t size : {2, 3, 16}) {
    ClusterFixture cluster(size, {});
    cluster.start_cluster();
    std::vector<Cluster::UndoFault> undos;
    for (const HostId host : list_hosts(1, size)) undos.push_back(cluster.block_path(0, host));
    cluster.run_for(20s);
    EXPECT_THAT(cluster.get_events(0), Not(Contains("connected"))) << size;
    for (const auto& undo : undos) undo();
    ASSERT_TRUE(cluster.assert_converges(1s));
    EXPECT_THAT(cluster.get_events(0), Contains("isolated").Times(1)) << size;
    EXPECT_THAT(cluster.get_events(0), Contains("connected").Times(1)) << size;
    EXPECT_THAT(cluster.get_events(0), Not(Contains(testing::StartsWith("failed")))) << size;
  }
}

TEST(Restart, ClockBehindJoinsOnceAtANodeThatMissedTheLastInstance) {
  ClusterFixture cluster(3);
  for (const HostId host : {0, 2}) cluster.start_agent(host, {.seeds = {0}});
  cluster.run_for(2s);
  cluster.kill_agent(2);
  cluster.run_for(2s);
  const auto heal = cluster.partition_hosts({0});
  cluster.start_agent(1, {.seeds = {0}});
  cluster.start_agent(2, {.seeds = {1}, .wall_clock_error = -1h});
  cluster.undo_after(1s, heal);
  cluster.run_for(3s);
  EXPECT_TRUE(cluster.assert_converges(0s));
  EXPECT_THAT(cluster.get_events(1), ElementsAre("joined n1", "joined n2", "joined n0"));
}

}  // namespace
}  // namespace rollcall::sim
