#include "membership/services/nodes/ping_round.h"

#include <gmock/gmock.h>

#include <format>
#include <map>

#include "tests/unit/services/test_nodes.h"

namespace rollcall::agent {
namespace {

using namespace std::chrono_literals;
using swim::Change;

TEST(PingRound, RetriesWithinTheTimeoutAndDistinguishesSilentFromOff) {
  using Outcome = local::PingReport::Outcome;
  NodeView view({}, [](const auto&) {}, get_fixed_wall_time);
  for (int index = 0; index < 3; ++index) {
    NodeRecord record = make_node(index);
    if (index != 2) record.rails.psm2 = RailState::kUp;
    view.apply_change(Change::kJoined, record);
  }
  Instant now = kStart;
  NeighbourBudget budget;
  PingRound round(view, "n0", {1s}, budget, now);
  for (int wakeup_count = 0; !round.is_done(); ++wakeup_count) {
    ASSERT_LT(wakeup_count, 1000);
    now = round.get_next_deadline();
    round.run_timers(now,
                     [&](std::string_view name, Rail rail) {
                       if (rail == Rail::kUdp && now > kStart + 300ms)
                         round.on_ping_answered(name, rail, 50us);
                     },
                     {});
  }
  EXPECT_EQ(now, kStart + 1s);
  const local::PingReport::Result answered{Outcome::kAcked, 50us};
  const local::PingReport expected{
      {{"n1", {answered, {Outcome::kNoResponse}}}, {"n2", {answered, {}}}}};
  EXPECT_TRUE(round.get_report() == expected);
}

TEST(PingRound, PingsEachNetworkThatBothEndsHave) {
  using Outcome = local::PingReport::Outcome;
  using enum RailState;
  const auto make_address = [](int subnet, int index) {
    return *Address::parse_ip(std::format("10.{}.0.{}", subnet, index + 1), 7950);
  };
  NodeView view({}, [](const auto&) {}, get_fixed_wall_time);
  std::map<std::string, NodeRecord, std::less<>> records;
  for (int index = 0; const RailState state : {kUp, kUp, kDown, kOff}) {
    NodeRecord record = make_node(index);
    record.set_addresses({make_address(0, index), make_address(1, index)});
    record.networks = {{"eth0", record.address, 112, true, kUp},
                       {index++ == 0 ? "ib0" : "ib1", record.other_addresses[0], 112, true, state}};
    view.apply_change(Change::kJoined, record);
    records[record.name] = record;
  }
  NeighbourBudget budget;
  PingRound round(view, "n0", {1s}, budget, kStart);
  round.add_networks(records["n0"],
                     [&](std::string_view name) { return &records.find(name)->second; });
  for (int wakeup_count = 0; !round.is_done(); ++wakeup_count) {
    ASSERT_LT(wakeup_count, 1000);
    round.run_timers(
        round.get_next_deadline(),
        [&](std::string_view name, Rail rail) { round.on_ping_answered(name, rail, 50us); },
        [&](std::string_view name, const Address& address) {
          if (address == make_address(1, 2)) return;
          const NetworkRail* network = match_network(records["n0"].networks, address, "");
          round.on_ping_answered(name, Rail::kUdp, 70us, network->get_rail_name());
        });
  }
  const auto make_row = [](const char* name, local::PingReport::Result fabric_result) {
    return local::PingReport::Row{
        name,
        {{Outcome::kAcked, 50us}, {}},
        {{"udp/eth0", {Outcome::kAcked, 70us}}, {"udp/ib0", fabric_result}}};
  };
  const local::PingReport expected{{make_row("n1", {Outcome::kAcked, 70us}),
                                    make_row("n2", {Outcome::kNoResponse}), make_row("n3", {})}};
  EXPECT_TRUE(round.get_report() == expected);
}

// Pings 2,000 nodes in two consecutive rounds, against a model of the kernel's table.
struct LargeCluster {
  explicit LargeCluster(const NeighbourTable& table) {
    NodeView view({}, [](const auto&) {}, get_fixed_wall_time);
    for (int index = 0; index <= 2000; ++index)
      view.apply_change(Change::kJoined, make_node(index));
    NeighbourBudget budget;
    budget.set_table(table);
    for (int round_count = 0; round_count < 2; ++round_count) {
      PingRound round(view, "n0", {1s}, budget, now);
      for (int step = 0; step < 100'000 && !round.is_done(); ++step) {
        now = round.get_next_deadline();
        round.run_timers(now,
                         [&](std::string_view name, Rail rail) {
                           record_ping();
                           round.on_ping_answered(name, rail, 50us);
                         },
                         {});
      }
      is_throttled = round.is_throttled();
    }
  }

  void record_ping() {
    ping_times.push_back(now);
    const auto oldest_entry = std::ranges::lower_bound(ping_times, now - 55s);
    max_entry_count = std::max(max_entry_count, ping_times.end() - oldest_entry);
  }

  Instant now = kStart;
  std::vector<Instant> ping_times;
  std::ptrdiff_t max_entry_count = 0;
  bool is_throttled = false;
};

TEST(PingRound, StaysWithinTheDefaultNeighbourTable) {
  const LargeCluster cluster({});
  EXPECT_EQ(cluster.ping_times.size(), 4000U);
  EXPECT_EQ(cluster.max_entry_count, 768);
  EXPECT_TRUE(cluster.is_throttled);
  EXPECT_LT(cluster.now, kStart + 6min);
}

TEST(PingRound, IsNotThrottledWithALargeTableOrRoutedNodes) {
  for (const NeighbourTable& table : {NeighbourTable{.capacity = 4096},
                                      NeighbourTable{.needs_entry = [](auto&) { return false; }}}) {
    const LargeCluster cluster(table);
    EXPECT_EQ(cluster.ping_times.size(), 4000U);
    EXPECT_LT(cluster.now, kStart + 2s);
  }
}

}  // namespace
}  // namespace rollcall::agent
