#include <format>
#include <ranges>

#include "tests/simulation/cluster_fixture.h"

namespace rollcall::sim {
namespace {

TEST(Addresses, SeedWithUnreachablePrimaryAddressIsJoinedAndMonitored) {
  ClusterFixture cluster(8);
  cluster.set_addresses(0, {make_address(1, 0), to_address(0)});
  for (const HostId host : list_hosts(0, 8)) cluster.start_agent(host, {.seeds = {0}});
  ASSERT_TRUE(cluster.assert_converges(500ms));
  cluster.run_for(2s);
  EXPECT_EQ(cluster.count_events("suspect"), 0);
  cluster.kill_agent(0);
  EXPECT_TRUE(cluster.assert_converges(2ms));
}

TEST(Addresses, AddressThatEveryHostHasIsNeverUsed) {
  ClusterFixture cluster(8);
  for (const HostId host : list_hosts(0, 8))
    cluster.set_addresses(host, {make_address(7, 1), to_address(host)});
  cluster.get_context().packet_tap = [](HostId from, HostId to, ByteView) { EXPECT_NE(from, to); };
  cluster.start_cluster();
  cluster.power_off(3);
  ASSERT_TRUE(cluster.assert_converges(500ms));
  EXPECT_EQ(cluster.count_events("failed n3 unreachable"), 7);
}

TEST(Addresses, ReplacedAddressIsAnUpdateAndLinksFollow) {
  for (const std::size_t size : {2, 12}) {
    ClusterFixture cluster(size);
    cluster.start_cluster();
    cluster.set_addresses(1, {make_address(0, 999)});
    cluster.run_for(1s);
    EXPECT_THAT(cluster.get_events(0), ElementsAre("updated n1"));
    for (const HostId host : list_hosts(0, size))
      EXPECT_EQ(cluster.get_report(host).observers.size(), std::min(size - 1, 2UZ));
    cluster.kill_agent(1);
    EXPECT_TRUE(cluster.assert_converges(2ms));
  }
}

TEST(Addresses, RefusalsByTheNextHolderOfAnAddressAreNoCrash) {
  ClusterFixture cluster(9, {});
  for (const HostId host : list_hosts(0, 8)) cluster.start_agent(host, {.seeds = {0}});
  cluster.run_for(2s);
  cluster.set_addresses(1, {});
  cluster.set_addresses(8, {to_address(1)});
  cluster.run_for(5s);
  EXPECT_EQ(cluster.count_events("failed n1 unreachable"), 7);
  cluster.set_addresses(1, {make_address(0, 999)});
  ASSERT_TRUE(cluster.assert_converges(1s));
  EXPECT_EQ(cluster.count_events("recovered n1"), 8);
}

TEST(Addresses, AgentAtTheAddressOfADeadHostDoesNotMakeItStalled) {
  ClusterFixture cluster(9, {});
  for (const HostId host : list_hosts(0, 8)) cluster.start_agent(host, {.seeds = {0}});
  cluster.run_for(2s);
  cluster.power_off(1);
  cluster.run_for(500ms);
  cluster.set_addresses(1, {});
  cluster.set_addresses(8, {to_address(1)});
  cluster.start_agent(8, {.seeds = {0}});
  ASSERT_TRUE(cluster.assert_converges(4s));
  EXPECT_THAT(cluster.get_events(0), Contains("failed n1 unreachable"));
}

TEST(Addresses, PacketsWithAForgedSourceDrawNoTrafficToIt) {
  constexpr HostId kThirdHost = 4;
  ClusterFixture cluster(5);
  cluster.attach_networks(2);
  int forged_count = 0;
  // Each copy arrives before its original, so the replay guard accepts it.
  cluster.get_context().packet_tap = [&](HostId, HostId to, ByteView packet) {
    EXPECT_NE(to, kThirdHost);
    cluster.get_context().scheduler.schedule_after(
        1us, [&, to, copy = Bytes(std::from_range, packet)] {
          if (!cluster.get_node(to)) return;
          ++forged_count;
          cluster.get_node(to)->receive_udp(to_address(kThirdHost), copy);
        });
  };
  for (const HostId host : list_hosts(0, kThirdHost)) cluster.start_agent(host, {.seeds = {0}});
  cluster.run_for(3s);
  EXPECT_TRUE(cluster.assert_converges(0s));
  EXPECT_GT(forged_count, 100);
}

void start_on_networks(ClusterFixture& cluster, int network_count = 2) {
  cluster.attach_networks(network_count);
  cluster.start_cluster();
  cluster.run_for(2s);
}

std::vector<RailState> list_network_states(const ClusterFixture& cluster, HostId host) {
  const NodeRecord& self = cluster.get_node(host)->get_engine().get_self();
  return {std::from_range, self.networks | std::views::transform(&NetworkRail::state)};
}

// Calls `scenario` for each subnet, with a silent loss and with carrier loss.
void test_each_loss(const auto& scenario) {
  for (const int subnet : {0, 1}) {
    for (const bool carrier_lost : {false, true}) {
      SCOPED_TRACE(std::format("subnet {}, carrier_lost {}", subnet, carrier_lost));
      scenario(subnet, carrier_lost);
    }
  }
}

TEST(Networks, LossAndRecoveryAreOneRailEventEach) {
  test_each_loss([](int subnet, bool carrier_lost) {
    for (const auto& [size, lost_count] :
         {std::pair{3U, 1U}, {20U, 1U}, {20U, 10U}, {20U, 20U}, {2U, 2U}}) {
      SCOPED_TRACE(std::format("{} of {} hosts", lost_count, size));
      ClusterFixture cluster(size);
      start_on_networks(cluster);
      const auto expect_events = [&](std::string_view state) {
        for (const HostId host : list_hosts(0, lost_count))
          EXPECT_EQ(cluster.count_events(std::format("rail n{} udp/eth{} {}", host, subnet, state)),
                    size);
        EXPECT_EQ(cluster.count_events(""), size * lost_count);
        cluster.clear_events();
      };
      const auto undo = cluster.detach_network(list_hosts(0, lost_count), subnet, carrier_lost);
      cluster.run_for(carrier_lost ? 100ms : 2500ms);
      expect_events("down");
      cluster.undo_after(3s, undo);
      cluster.run_for(2s);
      expect_events("up");
    }
  });
}

TEST(Networks, UpdatesAndCrashesAreNotDelayedOnceANetworkIsDown) {
  test_each_loss([](int subnet, bool carrier_lost) {
    for (const HostId lost_count : {6, 32}) {
      ClusterFixture cluster(32);
      start_on_networks(cluster);
      cluster.detach_network(list_hosts(0, lost_count), subnet, carrier_lost);
      cluster.run_for(carrier_lost ? 300ms : 2500ms);
      cluster.write_slot(4, 0, "update");
      EXPECT_TRUE(cluster.assert_converges(2ms));
      cluster.kill_agent(5);
      EXPECT_TRUE(cluster.assert_converges(2ms));
      EXPECT_EQ(cluster.count_events("failed n5 crashed"), 31);
    }
  });
}

TEST(Networks, AgentThatStopsWithANetworkKeepsItsReason) {
  test_each_loss([](int subnet, bool carrier_lost) {
    for (const bool is_killed : {false, true}) {
      ClusterFixture cluster(8, {.fail_after = 1s, .stall_after = 3s});
      start_on_networks(cluster);
      cluster.pause_agent(1);
      cluster.detach_network({1}, subnet, carrier_lost);
      if (is_killed) cluster.kill_agent(1);
      cluster.run_for(is_killed ? 500ms : 4s);
      EXPECT_EQ(cluster.count_events(is_killed ? "failed n1 crashed" : "failed n1 stalled"), 7);
      EXPECT_EQ(cluster.count_events("rail"), 0);
    }
  });
}

TEST(Networks, PausedAgentIsStalledOnANetworkWhoseRecoveryItMissed) {
  ClusterFixture cluster(4, {.fail_after = 250ms, .stall_after = 3s});
  start_on_networks(cluster);
  const auto undo = cluster.detach_network({1}, 1, true);
  cluster.run_for(1s);
  cluster.pause_agent(1);
  undo();
  cluster.detach_network({1}, 0, true);
  cluster.run_for(4s);
  EXPECT_EQ(cluster.count_events("failed n1 stalled"), 3);
}

TEST(Networks, PausedAgentIsStalledOnANetworkThatItNeverUsed) {
  ClusterFixture cluster(4, {.fail_after = 250ms, .stall_after = 3s});
  const auto undo = cluster.detach_network({1}, 1, false);
  start_on_networks(cluster);
  cluster.pause_agent(1);
  undo();
  cluster.detach_network({1}, 0, false);
  cluster.run_for(4s);
  EXPECT_EQ(cluster.count_events("failed n1 stalled"), 3);
}

TEST(Networks, RefusalsOnANetworkThatIsDownAreNoCrash) {
  ClusterFixture cluster(3, {});
  start_on_networks(cluster);
  cluster.detach_network({1}, 1, false);
  cluster.run_for(3s);
  const auto replug = cluster.unplug_host(1, false);
  cluster.get_context().packet_tap = [&](HostId from, HostId to, ByteView packet) {
    if (to != 1) return;
    cluster.get_context().scheduler.schedule_after(
        100us, [&, from, copy = Bytes(std::from_range, packet)] {
          cluster.get_node(from)->call_engine([=](swim::Engine& engine, Instant now) {
            engine.on_host_answered(make_address(1, 1), HostCheckResult::kRefused, now);
            engine.on_udp_refused(make_address(1, 1), copy, now);
          });
        });
  };
  cluster.undo_after(1s, replug);
  EXPECT_EQ(cluster.count_events("failed"), 0);
}

TEST(Networks, NewFirewallOnOneNetworkAndAnOutageOfTheOtherAreNoCrash) {
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    const int subnet = int(seed % 2);
    const bool is_paused = seed % 4 < 2;
    ClusterFixture cluster(2 + seed % 3 * 3, {}, seed);
    start_on_networks(cluster);
    for (const HostId host : list_hosts(0, cluster.get_host_count()))
      cluster.get_network().refused.emplace(host, make_address(subnet, 1));
    const auto resume = is_paused ? cluster.pause_agent(1) : [] {};
    cluster.undo_after(1500ms, cluster.detach_network({1}, 1 - subnet, false));
    resume();
    cluster.run_for(3s);
    EXPECT_EQ(cluster.count_events("failed"), 0) << seed;
  }
}

TEST(Networks, LostNetworkIsDownOnAHostWithTheMaximumAddressCount) {
  ClusterFixture cluster(3);
  start_on_networks(cluster);
  cluster.get_node(1)->call_engine([](swim::Engine& engine, Instant now) {
    std::vector addresses{to_address(1)};
    while (addresses.size() < kMaxAddresses) addresses.push_back(make_address(7, addresses.size()));
    engine.set_addresses(addresses, {engine.get_self().networks.front()}, now);
  });
  cluster.run_for(1s);
  EXPECT_THAT(cluster.get_events(0), ElementsAre("rail n1 udp/eth1 down"));
}

TEST(Networks, PacketLossAndOutagesOfAWholeHostAreNoRailEvent) {
  for (const std::size_t size : {2, 3, 12}) {
    ClusterFixture cluster(size, {});
    start_on_networks(cluster);
    cluster.set_packet_loss(0.3);
    cluster.set_jitter(50ms);
    cluster.run_for(20s);
    cluster.undo_after(5s, cluster.unplug_host(1, false));
    cluster.run_for(3s);
    cluster.undo_after(5s, cluster.pause_agent(0));
    cluster.run_for(3s);
    cluster.power_off(1);
    cluster.run_for(5s);
    EXPECT_EQ(cluster.count_events("rail"), 0) << size;
  }
}

TEST(Networks, SharedNetworkThatIsLostBeforeTheStartIsDown) {
  for (const bool carrier_lost : {false, true}) {
    for (const auto& [size, is_restart] : {std::pair{2U, true}, {3U, false}, {40U, false}}) {
      SCOPED_TRACE(std::format("{} hosts, carrier_lost {}", size, carrier_lost));
      ClusterFixture cluster(size);
      if (is_restart) start_on_networks(cluster);
      const auto undo = cluster.detach_network({0}, 1, carrier_lost);
      if (is_restart) {
        cluster.run_for(3s);
        cluster.kill_agent(0);
        cluster.start_agent(0, {.seeds = {1}});
      } else {
        start_on_networks(cluster);
      }
      cluster.run_for(carrier_lost ? 200ms : 9s);
      EXPECT_THAT(list_network_states(cluster, 0), ElementsAre(RailState::kUp, RailState::kDown));
      cluster.clear_events();
      cluster.undo_after(5s, undo);
      cluster.run_for(2s);
      EXPECT_EQ(cluster.count_events("rail n0 udp/eth1 up"), size);
    }
  }
}

TEST(Networks, RestartedAgentJoinsWithoutTheNetworkOfItsSeeds) {
  for (const bool carrier_lost : {false, true}) {
    for (const HostId size : {2, 9}) {
      for (const bool is_killed : {false, true}) {
        ClusterFixture cluster(size);
        start_on_networks(cluster);
        cluster.detach_network({1}, 0, carrier_lost);
        if (!is_killed) {
          cluster.run_for(3s);
          cluster.get_node(1)->call_engine(
              [](swim::Engine& engine, Instant now) { engine.leave_cluster(now); });
          cluster.run_for(100ms);
        }
        cluster.kill_agent(1);
        cluster.run_for(1s);
        cluster.start_agent(1, {.seeds = {0}});
        cluster.run_for(2500ms);
        EXPECT_EQ(cluster.count_events("joined n1"), size) << size << carrier_lost << is_killed;
      }
    }
  }
}

TEST(Networks, SubnetThatFewHostsReachEachOtherOnIsNoRailAtTheOthers) {
  // Every host has an address in subnet 1, and all but `connected_count` are alone in theirs.
  for (const auto& [size, connected_count] : {std::pair{2U, 0U}, {4U, 0U}, {6U, 2U}}) {
    ClusterFixture cluster(size);
    cluster.detach_network(list_hosts(connected_count, size), 1, false);
    start_on_networks(cluster);
    cluster.run_for(10s);
    cluster.undo_after(1s, cluster.detach_network({size - 1}, 1, true));
    for (const HostId host : list_hosts(0, size)) {
      EXPECT_EQ(list_network_states(cluster, host).at(1),
                host < connected_count ? RailState::kUp : RailState::kOff);
    }
    EXPECT_EQ(cluster.count_events(""), 0);
  }
}

TEST(Networks, InterfaceWithoutCarrierIsSharedByNameOnlyOnARoutedNetwork) {
  // The peers' eth1 is 11.0.0.N. It is one subnet for a /8, and several for a /32.
  for (const std::uint8_t prefix_bits : {96 + 8, 96 + 32}) {
    ClusterFixture cluster(4);
    cluster.attach_networks(2);
    cluster.set_addresses(0, {to_address(0)});
    cluster.start_cluster();
    cluster.get_node(0)->call_engine([=](swim::Engine& engine, Instant now) {
      engine.set_addresses(
          {to_address(0)},
          {{"eth0", to_address(0), 96 + 8}, {"eth1", make_address(5, 0), prefix_bits, false}}, now);
    });
    cluster.run_for(5s);
    EXPECT_EQ(cluster.count_events("rail n0 udp/eth1 down"), prefix_bits == 96 + 32 ? 4 : 0);
  }
}

TEST(Networks, RemovedAddressIsDownUntilItIsReplaced) {
  ClusterFixture cluster(4);
  start_on_networks(cluster);
  cluster.set_addresses(1, {to_address(1)});
  cluster.run_for(3s);
  cluster.set_addresses(1, {to_address(1), make_address(1, 999)});
  cluster.run_for(1s);
  EXPECT_THAT(cluster.get_events(0), ElementsAre("rail n1 udp/eth1 down", "rail n1 udp/eth1 up"));
}

TEST(Networks, UdpIsDownOnlyWithItsLastNetwork) {
  ClusterFixture cluster(4);
  cluster.attach_networks(2);
  cluster.start_cluster({.psm2 = true});
  cluster.run_for(2s);
  const auto undo = cluster.detach_network({1}, 0, false);
  cluster.run_for(3s);
  cluster.detach_network({1}, 1, false);
  cluster.undo_after(3s, undo);
  cluster.run_for(3s);
  const auto& events = cluster.get_events(0);
  EXPECT_EQ(events.at(0), "rail n1 udp/eth0 down");
  EXPECT_THAT(events,
              testing::UnorderedElementsAre("rail n1 udp/eth0 down", "rail n1 udp/eth1 down",
                                            "udp-rail n1", "udp-rail n1", "rail n1 udp/eth0 up"));
}

TEST(Networks, IdlePacketsGrowByLessThanThirtyPercent) {
  for (const std::size_t size : {2, 8, 32}) {
    const auto count_idle_packets = [size](int network_count) {
      ClusterFixture cluster(size);
      start_on_networks(cluster, network_count);
      int packet_count = 0;
      cluster.get_context().packet_tap = [&](HostId, HostId, ByteView) { ++packet_count; };
      cluster.run_for(10s);
      return packet_count;
    };
    const int single_count = count_idle_packets(1);
    for (const int network_count : {2, 4})
      EXPECT_LT(count_idle_packets(network_count), 1.3 * single_count)
          << size << ' ' << network_count;
  }
}

TEST(Networks, PeerNetworkIsMatchedBySubnetAndThenByName) {
  const std::vector<NetworkRail> networks{{"eth0", make_address(0, 1), 104},
                                          {"ib0", make_address(1, 1), 104}};
  EXPECT_EQ(match_network(networks, make_address(1, 2), "eth0"), &networks[1]);
  EXPECT_EQ(match_network(networks, make_address(5, 2), "ib0"), &networks[1]);
  EXPECT_EQ(match_network(networks, make_address(5, 2), "ib1"), nullptr);
}

}  // namespace
}  // namespace rollcall::sim
