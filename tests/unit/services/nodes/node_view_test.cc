#include "membership/services/nodes/node_view.h"

#include <gmock/gmock.h>

#include "tests/unit/services/test_nodes.h"

namespace rollcall::agent {
namespace {

using swim::Change;
using testing::ElementsAre;
using Texts = std::vector<std::string>;

struct Roster {
  explicit Roster(const std::vector<Host>& hosts)
      : view(
            hosts,
            [this](const local::Event& event) {
              events.push_back(std::string(local::to_name(event.type)) + " " + event.member->name);
            },
            get_fixed_wall_time) {}

  [[nodiscard]] std::uint32_t get_missing_count() const { return view.get_state_counts()[0]; }

  Texts events;
  NodeView view;
};

TEST(NodeView, MatchesRosterHostByShortOrQualifiedName) {
  Roster roster({{"n1.site"}, {"n2"}, {"n3.other"}, {"n10"}});
  NodeRecord second = make_node(2);
  second.name = "n2.site";
  NodeRecord third = make_node(3);
  third.name = "n3.site";
  for (const NodeRecord& record : {make_node(1), second, third})
    roster.view.apply_change(Change::kJoined, record);
  EXPECT_THAT(roster.events, ElementsAre("dropped n1.site", "joined n1", "dropped n2",
                                         "joined n2.site", "joined n3.site"));
  EXPECT_TRUE(roster.view.find("n1")->member.on_roster);
  EXPECT_FALSE(roster.view.find("n3.site")->member.on_roster);
  EXPECT_EQ(roster.get_missing_count(), 2U);
}

TEST(NodeView, MatchesRosterHostIgnoringCase) {
  Roster roster({{"N1"}, {"N2.Site"}});
  for (const int index : {1, 2}) roster.view.apply_change(Change::kJoined, make_node(index));
  EXPECT_THAT(roster.events,
              ElementsAre("dropped N1", "joined n1", "dropped N2.Site", "joined n2"));
  EXPECT_EQ(roster.view.find_by_host_name("N1"), roster.view.find("n1"));
}

TEST(NodeView, MinorityCountsOnlyNodesThatMayBeRunning) {
  const auto is_in_minority = [](const std::vector<Status>& others) {
    std::vector<Host> hosts(others.size() + 2);
    for (std::size_t i = 0; i < hosts.size(); ++i) hosts[i].name = make_node_name(int(i));
    Roster roster(hosts);
    for (std::size_t i = 0; i < hosts.size(); ++i) {
      NodeRecord node = make_node(int(i));
      if (i >= 2) node.status = others[i - 2];
      if (node.status.state != State::kMissing) roster.view.apply_change(Change::kJoined, node);
    }
    return roster.view.is_in_minority();
  };
  const Status unreachable{State::kFailed, Reason::kUnreachable};
  const Status crashed{State::kFailed, Reason::kCrashed};
  const Status missing{State::kMissing};
  // Two nodes are alive besides these.
  EXPECT_FALSE(is_in_minority({unreachable}));
  EXPECT_TRUE(is_in_minority({unreachable, unreachable}));
  EXPECT_TRUE(is_in_minority({{State::kFailed, Reason::kStalled}, {State::kSuspect}}));
  EXPECT_FALSE(is_in_minority({crashed, crashed, {State::kLeft}, unreachable}));
  EXPECT_TRUE(is_in_minority({crashed, unreachable, missing}));
  EXPECT_FALSE(is_in_minority({missing, missing}));
  EXPECT_TRUE(is_in_minority({missing, missing, missing}));
}

TEST(NodeView, MatchesRosterHostByAddressInEitherOrder) {
  Roster roster({{"a-ib"}, {"b-ib"}});
  roster.view.set_host_addresses("a-ib", {make_address(1)});
  roster.view.apply_change(Change::kJoined, make_node(1));
  roster.view.apply_change(Change::kJoined, make_node(2));
  roster.view.set_host_addresses("b-ib", {make_address(2)});
  EXPECT_EQ(roster.get_missing_count(), 0U);
  EXPECT_TRUE(roster.view.find("n1")->member.on_roster && roster.view.find("n2")->member.on_roster);
}

TEST(NodeView, MatchesRosterHostsByEachAddressOfANode) {
  Roster roster({{"n1"}, {"n1-ib"}, {"n1-mgmt"}, {"n2"}});
  roster.view.set_host_addresses("n1-ib", {make_address(101)});
  NodeRecord node = make_node(1);
  node.other_addresses = {make_address(101)};
  roster.view.apply_change(Change::kJoined, node);
  node.other_addresses.push_back(make_address(201));
  roster.view.apply_change(Change::kAmended, node);
  roster.view.set_host_addresses("n1-mgmt", {make_address(201)});
  EXPECT_EQ(roster.get_missing_count(), 1U);
}

TEST(NodeView, AddressThatPassedToAnotherHostDoesNotMatchItsPreviousNode) {
  Roster roster({{"n1"}, {"n2"}, {"n3"}, {"n4"}});
  roster.view.apply_change(Change::kFailed, make_node(1, State::kFailed));
  roster.view.set_host_addresses("n3", {make_address(1)});
  NodeRecord renumbered = make_node(2);
  roster.view.apply_change(Change::kJoined, renumbered);
  renumbered.address = make_address(9);
  roster.view.apply_change(Change::kUpdated, renumbered);
  roster.view.set_host_addresses("n4", {make_address(2)});
  EXPECT_EQ(roster.get_missing_count(), 2U);
  EXPECT_FALSE(roster.view.has_live_node_at(make_address(1)));
  EXPECT_TRUE(roster.view.has_live_node_at(make_address(9)));
}

TEST(NodeView, MissingHostReportsDiagnosticOfItsAddress) {
  Roster roster({{"n1"}, {"n2"}});
  roster.view.set_missing_reason(make_address(1), "another key");
  roster.view.set_host_addresses("n1", {make_address(1)});
  roster.view.set_host_addresses("n2", {make_address(2)});
  roster.view.set_missing_reason(make_address(2), "another cluster");
  EXPECT_EQ(roster.view.find("n1")->member.detail, "another key");
  EXPECT_EQ(roster.view.find("n2")->member.detail, "another cluster");
  roster.view.apply_change(Change::kJoined, make_node(1));
  EXPECT_EQ(roster.view.find("n1")->member.detail, "");
}

TEST(NodeView, RetainsFailedRosterHostUntilForgotten) {
  Roster roster({{"n1"}});
  for (const int index : {1, 2}) {
    roster.view.apply_change(Change::kFailed, make_node(index, State::kFailed));
    roster.view.apply_change(Change::kDropped, make_node(index, State::kFailed));
  }
  roster.view.apply_change(Change::kFailed, make_node(1, State::kFailed));
  roster.view.apply_change(Change::kDropped, make_node(1, State::kFailed));
  roster.view.forget_node("n1");
  EXPECT_THAT(roster.events,
              ElementsAre("failed n1", "failed n2", "dropped n2", "amended n1", "dropped n1"));
  EXPECT_EQ(roster.view.get_state_counts(), local::StateCounts{});
}

}  // namespace
}  // namespace rollcall::agent
