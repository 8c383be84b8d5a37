#include "membership/services/nodes/seed_selector.h"

#include <gmock/gmock.h>

#include "tests/unit/services/fakes.h"
#include "tests/unit/services/test_nodes.h"

namespace rollcall::agent {
namespace {

using namespace std::chrono_literals;
using swim::Change;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct SelectorFixture {
  SelectorFixture(int host_count, int entropy) {
    for (int index = 0; index < host_count; ++index)
      config.seeds.push_back({make_node_name(index), 7950});
    selector.emplace(config, view, log,
                     SeedSelector::Callbacks{[this](std::size_t index, const Host& host) {
                                               pending_lookups.emplace_back(index, host);
                                             },
                                             [this](const std::vector<Address>& addresses) {
                                               active_addresses = addresses;
                                             }},
                     entropy);
    selector->start_rounds(now);
  }
  void run_round() {
    now = std::max(now, selector->get_next_deadline());
    selector->run_timers(now);
    for (const auto& [index, host] : std::exchange(pending_lookups, {})) {
      ++lookup_count;
      const SeedResolution found{{make_address(std::stoi(host.name.substr(1)))}};
      selector->on_host_resolved(
          index, now >= resolves_from ? found : SeedResolution{.error = "unknown"}, now);
    }
    selector->run_timers(now);
  }

  Instant now = kStart;
  Instant resolves_from = kStart;
  Config config{.name = "self"};
  FakeLog log;
  NodeView view{{}, [](const auto&) {}, get_fixed_wall_time};
  std::optional<SeedSelector> selector;
  std::vector<std::pair<std::size_t, Host>> pending_lookups;
  std::vector<Address> active_addresses;
  int lookup_count = 0;
};

TEST(SeedSelector, DistributesLoadOfFiveHundredAgents) {
  std::map<Address, int> contact_counts;
  for (int agent = 1; agent <= 500; ++agent) {
    SelectorFixture fixture(500, agent * 7919);
    fixture.run_round();
    ASSERT_EQ(fixture.lookup_count, int(SeedSelector::kInitialWindowSize));
    for (const Address& address : fixture.active_addresses) ++contact_counts[address];
  }
  for (const auto& [address, count] : contact_counts) EXPECT_LE(count, 25) << address.to_string();
}

TEST(SeedSelector, SingleAgentContactsEverySeedAndThenIdles) {
  SelectorFixture fixture(500, 1);
  for (int round_count = 0; fixture.selector->get_next_deadline() != kNever; ++round_count) {
    ASSERT_LT(round_count, 100);
    fixture.run_round();
    for (const Address& address : fixture.active_addresses) {
      fixture.view.apply_change(Change::kJoined, make_node(address.ip[14] * 250 + address.ip[15]));
      fixture.selector->on_node_joined(fixture.now);
    }
    ASSERT_LT(fixture.now, kStart + 5s);
  }
  EXPECT_EQ(fixture.view.get_live_count(), 500U);
}

TEST(SeedSelector, LateResolvingSeedIsContactedPromptlyAndLoggedOnce) {
  SelectorFixture fixture(1, 1);
  fixture.resolves_from = kStart + 30s;
  fixture.run_round();
  EXPECT_EQ(fixture.selector->get_problems(5).size(), 1U);
  for (int round_count = 0; fixture.active_addresses.empty(); ++round_count) {
    ASSERT_LT(round_count, 1000);
    fixture.run_round();
  }
  EXPECT_LT(fixture.now, kStart + 33s);
  EXPECT_THAT(fixture.log.lines, ElementsAre(HasSubstr("cannot resolve n0"), "n0 resolves now"));
  EXPECT_THAT(fixture.selector->get_problems(5), IsEmpty());
}

}  // namespace
}  // namespace rollcall::agent
