// Every node reaches the same answer about a rank with two holders, and about an exit that it
// missed.

#include <algorithm>

#include "membership/services/workers/validation.h"
#include "tests/simulation/worker_fixture.h"

namespace rollcall::sim {
namespace {

class WorkerOutcomes : public WorkerFixture {
 protected:
  // Registers rank 0 on hosts 0 and 1 before either knows of the other.
  std::array<Worker, 2> start_rival_holders() {
    const std::array holders{start_worker(0, make_rank_request(0, 1)),
                             start_worker(1, make_rank_request(0, 1))};
    run_for(1s);
    return holders;
  }
  void expect_same_holder_everywhere(const std::string& expected_state) {
    const auto get_holder = [this](HostId host) {
      return lookup_handle(get_table(host),
                           table::make_rank_key(table::make_group_key("g"), Rank(0)));
    };
    for (const HostId host : {0, 1, 2}) {
      EXPECT_EQ(check_rank(host, 0), expected_state) << "host " << host;
      EXPECT_EQ(get_holder(host), get_holder(0)) << "host " << host;
    }
  }
  // Worker "w" exits with 0, and `later_count` more end, while host 1 is cut off.
  void miss_exit(std::size_t later_count) {
    const Worker worker = add_synced_worker();
    const auto heal = partition_hosts({1});
    end_worker(worker, 0);
    for (std::size_t index = 0; index < later_count; ++index) {
      const Worker later = start_worker(0, {.name = std::format("x{}", index)});
      end_worker(later, 1);
      later.client.disconnect();
    }
    undo_after(70ms, heal);
    run_for(10s);
  }
};

class RivalHolders : public WorkerOutcomes, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(FirstToExit, RivalHolders, testing::Values(0, 1));

TEST_P(RivalHolders, RankIsGoneOnlyAfterBothExit) {
  const auto holders = start_rival_holders();
  expect_same_holder_everywhere("alive");
  end_worker(holders[GetParam()], 1);
  run_for(1s);
  expect_same_holder_everywhere("alive");
  end_worker(holders[1 - GetParam()], 1);
  run_for(1s);
  expect_same_holder_everywhere("failed exited");
}

TEST_P(RivalHolders, LateJoinerGivesTheSameAnswer) {
  const auto holders = start_rival_holders();
  end_worker(holders[GetParam()], 1);
  run_for(1s);
  end_worker(holders[1 - GetParam()], 0);
  add_agent(3);
  run_for(2s);
  expect_same_holder_everywhere(check_rank(3, 0));
}

TEST_F(WorkerOutcomes, CleanExitOutlivesTheEvictionOfItsRecord) {
  miss_exit(workers::kMaxEndedOnNode + 200);
  Lines events = read_events(1);
  std::erase_if(events, [](const std::string& event) { return !event.contains("n0/w"); });
  EXPECT_EQ(events, Lines{"left n0/w exited 0"});
}

TEST_F(WorkerOutcomes, ExitThatIsNoLongerKnownIsAGap) {
  miss_exit(18'000);
  EXPECT_TRUE(std::ranges::contains(take_events(1), local::EventType::kGap, &local::Event::type));
}

}  // namespace
}  // namespace rollcall::sim
