#include "tests/simulation/cluster_fixture.h"

namespace rollcall::sim {
namespace {

using Firewall = SimulatedNetwork::Firewall;

TEST(Verdicts, CrashEmitsOneEventPerNodeWithinTwoMilliseconds) {
  ClusterFixture cluster(64, {.fail_after = 30s});
  cluster.start_cluster();
  cluster.kill_agent(7);
  ASSERT_TRUE(cluster.assert_converges(2ms));
  cluster.run_for(5s);
  EXPECT_THAT(cluster.get_events(0), ElementsAre("failed n7 crashed"));
  EXPECT_EQ(cluster.count_events("failed"), 63);
}

TEST(Verdicts, CrashJustAfterJoinIsDetectedWithinTwoMilliseconds) {
  ClusterFixture cluster(9);
  for (HostId host = 0; host < 8; ++host) cluster.start_agent(host, {.seeds = {0}});
  cluster.run_for(1s);
  cluster.start_agent(8, {.seeds = {0}});
  cluster.run_for(5ms);
  cluster.kill_agent(8);
  ASSERT_TRUE(cluster.assert_converges(2ms));
  EXPECT_EQ(cluster.count_events("failed n8 crashed"), 8);
}

TEST(Verdicts, LateListenerCloseAddsBoundedDetectionDelay) {
  for (const Duration close_delay : {1ms, 5ms, 40ms}) {
    ClusterFixture cluster(8);
    cluster.start_cluster();
    cluster.get_context().tcp.keep_listening(1, close_delay);
    cluster.kill_agent(1);
    EXPECT_TRUE(cluster.assert_converges(close_delay * 3 / 2 + 2ms));
  }
}

TEST(Verdicts, LeaveIsNotReportedAsFailureUnderLoss) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    ClusterFixture cluster(8, kFastTimers, seed);
    cluster.start_cluster();
    cluster.set_packet_loss(0.3);
    cluster.leave_cluster(3);
    cluster.run_for(2s);
    EXPECT_EQ(cluster.count_events("left n3"), 8) << seed;
    EXPECT_EQ(cluster.count_events("failed"), 0) << seed;
  }
}

TEST(Verdicts, PoweredOffHostBecomesSuspectThenUnreachable) {
  ClusterFixture cluster(32, {});
  cluster.start_cluster();
  cluster.power_off(5);
  cluster.run_for(250ms);
  EXPECT_EQ(cluster.count_events("suspect n5 unreachable"), 31);
  cluster.run_for(2749ms);
  EXPECT_EQ(cluster.count_events("failed"), 0);
  ASSERT_TRUE(cluster.assert_converges(150ms));
  EXPECT_THAT(cluster.get_events(0),
              ElementsAre("suspect n5 unreachable", "failed n5 unreachable"));
}

TEST(Verdicts, OutageBelowFailAfterNeverCausesFailure) {
  for (const std::size_t size : {2, 3, 12}) {
    for (int phase = 0; phase < 100; phase += 3) {
      ClusterFixture cluster(size, kFastTimers, phase);
      cluster.start_cluster();
      cluster.run_for(phase * 1ms);
      cluster.undo_after(249ms, cluster.unplug_host(1, phase % 2 == 0));
      cluster.run_for(1s);
      EXPECT_EQ(cluster.count_events("failed"), 0) << size << " nodes, phase " << phase;
      EXPECT_TRUE(cluster.assert_converges(0s));
    }
  }
}

TEST(Verdicts, CarrierLossBelowFailAfterCausesOnlySuspicion) {
  ClusterFixture cluster(8, {.fail_after = 30s});
  cluster.start_cluster();
  cluster.undo_after(20s, cluster.unplug_host(1, true));
  ASSERT_TRUE(cluster.assert_converges(500ms));
  EXPECT_THAT(cluster.get_events(0), ElementsAre("suspect n1 unreachable", "cleared n1"));
  EXPECT_EQ(cluster.count_events("failed"), 0);
}

TEST(Verdicts, LongOutageEmitsRecoveredAndRestartEmitsJoined) {
  ClusterFixture cluster(8);
  cluster.start_cluster();
  cluster.undo_after(1s, cluster.unplug_host(1, false));
  ASSERT_TRUE(cluster.assert_converges(500ms));
  cluster.power_off(1);
  cluster.run_for(1s);
  cluster.start_agent(1, {.seeds = {0}});
  ASSERT_TRUE(cluster.assert_converges(500ms));
  EXPECT_THAT(cluster.get_events(2),
              ElementsAre("suspect n1 unreachable", "failed n1 unreachable", "recovered n1",
                          "suspect n1 unreachable", "failed n1 unreachable", "joined n1"));
}

TEST(Verdicts, PausedAgentFailsAfterStallAfterAndSuspectsNoPeer) {
  ClusterFixture cluster(8);
  cluster.start_cluster();
  const auto resume = cluster.pause_agent(1);
  cluster.run_for(9990ms);
  EXPECT_THAT(cluster.get_events(0), ElementsAre("suspect n1 stalled"));
  cluster.undo_after(20s, resume);
  ASSERT_TRUE(cluster.assert_converges(500ms));
  EXPECT_THAT(cluster.get_events(0),
              ElementsAre("suspect n1 stalled", "failed n1 stalled", "recovered n1"));
  EXPECT_THAT(cluster.get_events(1), ElementsAre("recovered n1"));
}

TEST(Verdicts, ResumedAgentIgnoresStaleVerdict) {
  ClusterFixture cluster(8);
  cluster.start_cluster();
  const auto replug = cluster.unplug_host(2, false);
  cluster.run_for(240ms);
  const auto resume = cluster.pause_agent(1);
  cluster.undo_after(500ms, replug);
  cluster.undo_after(3s, resume);
  ASSERT_TRUE(cluster.assert_converges(1s));
  EXPECT_THAT(cluster.get_events(1), Not(Contains("failed n2 unreachable")));
}

TEST(Verdicts, ResumedAgentReverifiesDeferredVerdict) {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    ClusterFixture cluster(8, kFastTimers, seed);
    cluster.start_cluster();
    const auto resume_subject = cluster.pause_agent(3);
    cluster.run_for(500ms);
    cluster.filter_tcp({3, 6}, Firewall::kDropsTcp);
    cluster.get_network().ports[3].sends_icmp = false;
    ASSERT_TRUE(cluster.run_until([&] { return cluster.count_events("failed n3") > 0; }, 2s));
    cluster.run_for(100ms);  // the last ping is sent; the verdict is still deferred
    const auto resume_third_node = cluster.pause_agent(6);
    cluster.clear_events();
    resume_subject();
    cluster.undo_after(1700ms, resume_third_node);
    cluster.run_for(1s);
    EXPECT_THAT(cluster.get_events(6), Not(Contains("failed n3 unreachable"))) << "seed " << seed;
  }
}

TEST(Verdicts, PausingAllAgentsCausesNoFailure) {
  ClusterFixture cluster(16);
  cluster.start_cluster();
  std::vector<ClusterFixture::UndoFault> resumes;
  for (const HostId host : list_hosts(0, 16)) resumes.push_back(cluster.pause_agent(host));
  cluster.run_for(5s);
  for (const auto& resume : resumes) cluster.undo_after(100ms, resume);
  ASSERT_TRUE(cluster.assert_converges(1s));
  EXPECT_EQ(cluster.count_events("failed"), 0);
}

TEST(Verdicts, SimultaneousFailuresAreDetectedWithinTwoSeconds) {
  for (const std::size_t size : {3, 32, 250}) {
    for (const std::size_t survivor_count : {std::size_t{2}, size / 4 + 2, size - 1}) {
      ClusterFixture cluster(size, kFastTimers, survivor_count);
      cluster.start_cluster();
      for (const HostId host : cluster.pick_hosts(size - survivor_count)) cluster.power_off(host);
      EXPECT_TRUE(cluster.assert_converges(2s)) << survivor_count << " of " << size;
    }
  }
}

TEST(Verdicts, SoleSurvivorIsIsolatedAndDefersVerdicts) {
  ClusterFixture cluster(8);
  cluster.start_cluster();
  for (const HostId host : list_hosts(1, 8)) cluster.power_off(host);
  cluster.run_for(9s);
  EXPECT_THAT(cluster.get_events(0), Contains("isolated").Times(1));
  EXPECT_EQ(cluster.count_events("failed"), 0);
  EXPECT_TRUE(cluster.assert_converges(2s));
}

TEST(Verdicts, TwoNodeClusterUsesLocalVerdict) {
  ClusterFixture cluster(2);
  cluster.start_cluster();
  cluster.power_off(1);
  EXPECT_TRUE(cluster.assert_converges(400ms));
}

TEST(Verdicts, ProbeUsesTimersOfSubject) {
  ClusterFixture cluster(5, {.probe_interval = 20ms, .fail_after = 30ms});
  for (const HostId host : list_hosts(0, 4)) cluster.start_agent(host, {.seeds = {0}});
  cluster.start_agent(4, {.seeds = {0}, .timers = Timers{.probe_interval = 1s, .fail_after = 5s}});
  cluster.run_for(5s);
  cluster.undo_after(4s, cluster.unplug_host(4, false));
  ASSERT_TRUE(cluster.assert_converges(2s));
  EXPECT_EQ(cluster.count_events("failed"), 0);
}

TEST(Verdicts, DegradedNetworkCausesNoFailureAndBoundedTraffic) {
  for (const Firewall firewall : {Firewall::kOpen, Firewall::kDropsTcp, Firewall::kResetsTcp}) {
    ClusterFixture cluster(32);
    cluster.start_cluster();
    const std::uint64_t idle_bytes = cluster.measure_bytes_sent(0, 10s);
    cluster.filter_tcp(list_hosts(0, 32), firewall);
    cluster.set_packet_loss(0.3);
    EXPECT_LT(cluster.measure_bytes_sent(0, 10s), 10 * idle_bytes);
    cluster.get_network().delay = 40ms;
    cluster.get_network().jitter = 20ms;
    cluster.get_network().duplication_rate = 0.1;
    cluster.block_path(3, 4);
    cluster.run_for(20s);
    EXPECT_EQ(cluster.count_events("failed"), 0);
  }
}

TEST(Verdicts, PauseDuringLatencyIncreaseIsReportedAsStalled) {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    ClusterFixture cluster(8, kFastTimers, seed);
    cluster.start_cluster();
    cluster.run_for(seed * 5ms);
    cluster.get_network().delay = 40ms;
    cluster.undo_after(2s, cluster.pause_agent(2));
    EXPECT_EQ(cluster.count_events("suspect n2 stalled"), 7) << "seed " << seed;
    EXPECT_EQ(cluster.count_events("failed"), 0) << "seed " << seed;
  }
}

TEST(Verdicts, BlockedTcpRaisesDiagnosticAndCrashIsDetectedByTimeout) {
  ClusterFixture cluster(4);
  cluster.filter_tcp(list_hosts(0, 4), Firewall::kDropsTcp);
  cluster.start_cluster();
  cluster.run_for(5s);
  EXPECT_THAT(
      cluster.get_report(0).diagnostics,
      Contains(testing::Field(&swim::Diagnostic::kind, swim::Diagnostic::Kind::kTcpBlocked)));
  cluster.kill_agent(1);
  ASSERT_TRUE(cluster.assert_converges(400ms));
  EXPECT_THAT(cluster.get_events(0), Contains("failed n1 unreachable"));
}

TEST(Verdicts, OneWayPathRaisesDiagnosticWithoutFailure) {
  ClusterFixture cluster(4);
  cluster.start_cluster();
  cluster.block_path(0, 1);
  cluster.run_for(15s);
  EXPECT_EQ(cluster.count_events(""), 0);
  EXPECT_THAT(
      cluster.get_report(0).diagnostics,
      Contains(swim::Diagnostic{swim::Diagnostic::Kind::kIndirectOnly, to_address(1), "n1"}));
}

TEST(Partitions, HealAfterRecordExpiryWithoutSameSideFailures) {
  ClusterFixture cluster(12);
  cluster.start_cluster();
  cluster.undo_after(11min, cluster.partition_hosts(list_hosts(0, 6)));
  EXPECT_EQ(cluster.count_events("failed"), 2 * 6 * 6);
  ASSERT_TRUE(cluster.assert_converges(2s));
  cluster.run_for(2s);
  EXPECT_EQ(cluster.count_events("failed"), 2 * 6 * 6);
}

TEST(Partitions, HealingRepeatsNoEventForExpiredTombstone) {
  ClusterFixture cluster(8);
  cluster.start_cluster();
  const auto heal = cluster.partition_hosts(list_hosts(0, 4));
  cluster.run_for(2s);
  cluster.leave_cluster(1);
  cluster.kill_agent(2);
  cluster.run_for(1s);
  cluster.start_agent(2, {.seeds = {0}});
  cluster.run_for(1s);
  cluster.leave_cluster(2);
  cluster.undo_after(11min, heal);
  const std::size_t failed_count = cluster.count_events("failed");
  cluster.run_for(5s);
  EXPECT_EQ(cluster.count_events("failed"), failed_count);
  EXPECT_EQ(cluster.count_events("recovered n4"), 2 + 1);
}

TEST(Partitions, RemoteVerdictDoesNotFailStalledNeighbour) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    ClusterFixture cluster(6, kFastTimers, seed);
    cluster.start_cluster();
    const auto resume = cluster.pause_agent(0);
    cluster.run_for(300ms);
    cluster.undo_after(290ms + seed * 5ms, cluster.partition_hosts({3, 4, 5}));
    cluster.undo_after(2s, resume);
    EXPECT_THAT(cluster.get_events(1), Not(Contains("failed n0 unreachable"))) << seed;
  }
}

TEST(Partitions, IsolatedNodeRejoinsAfterSeedCrash) {
  ClusterFixture cluster(6);
  cluster.start_cluster({.seeds = {0}});
  const auto replug = cluster.unplug_host(5, true);
  cluster.run_for(1s);
  cluster.kill_agent(0);
  cluster.undo_after(70s, replug);
  EXPECT_TRUE(cluster.assert_converges(1s));
  EXPECT_THAT(cluster.get_events(5), Contains("connected"));
  EXPECT_THAT(cluster.get_events(5), Not(Contains("recovered n0")));
}

TEST(Partitions, ResumedPeerDoesNotRevertMissedFailure) {
  ClusterFixture cluster(3);
  cluster.start_cluster();
  const auto resume = cluster.pause_agent(1);
  cluster.run_for(300ms);
  cluster.power_off(0);
  cluster.undo_after(2s, resume);
  EXPECT_TRUE(cluster.assert_converges(2s));
  EXPECT_EQ(cluster.count_events("recovered n0"), 0);
}

TEST(Partitions, LocalVerdictIsDisseminatedOnceIntermediaryResumes) {
  for (const HostId victim : {0, 2}) {
    ClusterFixture cluster(3);
    cluster.start_cluster();
    cluster.power_off(victim);
    ASSERT_TRUE(
        cluster.run_until([&] { return cluster.get_checker().is_suspected_by_all(victim); }, 1s));
    cluster.undo_after(2s, cluster.pause_agent(1));
    EXPECT_TRUE(cluster.assert_converges(2s)) << victim;
  }
}

TEST(Rails, HeartbeatsReplaceMostPingsOnPsm2) {
  ClusterFixture cluster(6);
  cluster.start_cluster({.psm2 = true});
  cluster.run_for(2s);
  const auto get_ping_count = [&] { return cluster.get_report(0).counters.rails.psm2.pings_sent; };
  const std::uint64_t previous_count = get_ping_count();
  cluster.run_for(16s);
  EXPECT_THAT(get_ping_count() - previous_count, testing::AllOf(testing::Ge(1), testing::Le(2)));
}

TEST(Rails, FailureIsReportedWithinTheSameTimeAtAnyPhaseOfThePings) {
  for (const Rail failed_rail : kRails) {
    for (Duration phase = 0ms; phase < 1s; phase += 70ms) {
      ClusterFixture cluster(6);
      cluster.start_cluster({.psm2 = true});
      cluster.run_for(3s + phase);
      cluster.clear_events();
      SimulatedNetwork::Port& port = cluster.get_network().ports[1];
      (failed_rail == Rail::kUdp ? port.ethernet : port.fabric) = false;
      // The period of the pings, and nine ticks until 24 are unanswered.
      cluster.run_for(1500ms);
      EXPECT_THAT(cluster.get_events(0),
                  ElementsAre(std::string(to_name(failed_rail)) + "-rail n1"))
          << phase;
    }
  }
}

TEST(Rails, SingleRailFailureEmitsOneEventAndMemberStaysAlive) {
  for (const Rail failed_rail : kRails) {
    ClusterFixture cluster(6);
    cluster.start_cluster({.psm2 = true});
    cluster.run_for(2s);
    cluster.clear_events();
    SimulatedNetwork::Port& port = cluster.get_network().ports[1];
    (failed_rail == Rail::kUdp ? port.ethernet : port.fabric) = false;
    cluster.run_for(5s);
    const std::string event = std::string(to_name(failed_rail)) + "-rail n1";
    EXPECT_THAT(cluster.get_events(0), ElementsAre(event));
    port = {};
    cluster.run_for(5s);
    EXPECT_THAT(cluster.get_events(0), ElementsAre(event, event));
  }
}

}  // namespace
}  // namespace rollcall::sim
