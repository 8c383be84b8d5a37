// WorkerView, given its inputs in orders that a simulated network seldom produces.

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "tests/unit/services/workers/registry_fixture.h"

namespace rollcall::workers {
namespace {

using namespace std::chrono_literals;
using swim::Change;

// A view that gets the pages of node "a".
struct PageReader : ViewFixture {
  PageReader() : ViewFixture("b") { add_node("a"); }

  void apply_page(const RegistryFixture::PublishedPage& page) {
    view.apply_page("a", page.slot, page.version, decode_page(page.payload).value(), {}, now);
  }
};

struct WorkerViewTest : testing::Test {
  WorkerViewTest() {
    a.advance_time(1s);
    b.apply_page(a.published_pages.back());
    EXPECT_EQ(b.take_events(), Lines{"joined a/w"});
  }

  RegistryFixture a;
  PageReader b;
  std::uint64_t worker =
      a.register_worker(10, {.name = "w", .tags = {{"k", std::string(400, 'v')}}});
};

TEST_F(WorkerViewTest, SuccessorOnAnotherPageIsDeferredUntilPredecessorExits) {
  a.exit_process(worker, 1);
  a.register_worker(11, {.name = "w", .tags = {{"k", std::string(400, 'w')}}});
  a.advance_time(1s);
  ASSERT_EQ(a.undelivered.size(), 2U);
  b.apply_page(a.undelivered.rbegin()->second);
  EXPECT_EQ(b.take_events(), Lines{});
  b.apply_page(a.undelivered.begin()->second);
  EXPECT_EQ(b.take_events(), (Lines{"failed a/w exited 1", "joined a/w"}));
}

TEST_F(WorkerViewTest, AmendedNodeReasonKeepsWorkerFailed) {
  NodeRecord node{
      .name = "a", .generation = Generation(1), .status = {State::kFailed, Reason::kUnreachable}};
  b.view.on_node_change(Change::kFailed, node, b.now);
  node.status.reason = Reason::kCrashed;
  b.view.on_node_change(Change::kAmended, node, b.now);
  EXPECT_EQ(b.take_events(), Lines{"failed a/w node-failed"});
}

TEST_F(WorkerViewTest, CleanExitIsReportedAfterNodeFailure) {
  b.view.on_node_change(
      Change::kFailed,
      {.name = "a", .generation = Generation(1), .status = {State::kFailed, Reason::kUnreachable}},
      b.now);
  a.exit_process(worker, 0);
  b.apply_page(a.published_pages.back());
  EXPECT_EQ(b.take_events(), (Lines{"failed a/w node-failed", "left a/w exited 0"}));
}

TEST(WorkerView, OnlyFabricFaultMarksRailDown) {
  const auto psm2 = table::to_rail_bit(Rail::kPsm2);
  EXPECT_EQ(get_down_rails({}), 0);
  EXPECT_EQ(get_down_rails({.port_state = PortState::kDown}), psm2);
  EXPECT_EQ(get_down_rails({.psm2 = {1, 1}, .off_fabric = true}), psm2);
  EXPECT_EQ(get_down_rails({.rails = {RailState::kUp, RailState::kDown}, .psm2 = {1, 1}}), 0)
      << "only its helper is down";
}

// Statuses must be correct when slot updates are overwritten, delayed and reordered.
RC_GTEST_PROP(WorkerView, AnyDeliveryOrderConvergesWithoutFalseFailure, ()) {
  RegistryFixture a;
  PageReader b;
  const auto pick_index = [](std::size_t count) {
    return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, count));
  };
  std::map<std::string, std::pair<pid_t, std::uint64_t>> running;
  std::set<std::uint64_t> ended;
  const auto deliver_one = [&] {
    const auto page = a.undelivered.extract(
        std::next(a.undelivered.begin(), long(pick_index(a.undelivered.size()))));
    RC_ASSERT(page.mapped().payload.size() <= kMaxSlotBytes);
    b.apply_page(page.mapped());
    for (const auto& [name, member] : b.subscriber_view) {
      RC_ASSERT(member.status.is_live() || ended.contains(member.instance));
      RC_ASSERT(check_rank(b.get_table(), *member.rank) ==
                check_handle(b.get_table(), name, member.instance));
    }
  };
  for (pid_t step = 1; step < 60; ++step) {
    const std::string name = "w" + std::to_string(pick_index(6));
    const Tags tags{{"k", std::string(pick_index(500), 'v')}};
    if (!running.contains(name)) {
      running[name] = {step,
                       a.register_worker(step, {.name = name, .group = "g", .rank = Rank(step)})};
    } else if (pick_index(2) == 0) {
      a.registry.update_worker(running[name].first, {.set = tags, .epid = step}, a.now);
    } else {
      ended.insert(running[name].second);
      a.exit_process(running.extract(name).mapped().second, int(pick_index(2)));
    }
    a.advance_time(pick_index(5) == 0 ? Duration(3min) : Duration(pick_index(4) * 1ms));
    if (!a.undelivered.empty() && pick_index(3) == 0) deliver_one();
  }
  a.advance_time(1s);
  while (!a.undelivered.empty()) deliver_one();
  const auto summarize_view = [](const ViewFixture& fixture) {
    std::map<std::string, std::string> summary;
    for (const auto& [name, member] : fixture.subscriber_view) {
      summary[name] =
          std::to_string(member.instance) + " " + std::string(to_name(member.status.state)) + " " +
          std::to_string(member.epid) + " " + std::to_string(count_tag_bytes(member.tags));
    }
    return summary;
  };
  RC_ASSERT(summarize_view(a) == summarize_view(b));
}

}  // namespace
}  // namespace rollcall::workers
