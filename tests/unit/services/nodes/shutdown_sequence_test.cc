#include "membership/services/nodes/shutdown_sequence.h"

#include <gmock/gmock.h>

#include "tests/unit/services/fakes.h"
#include "tests/unit/services/test_nodes.h"

namespace rollcall::agent {
namespace {

using namespace std::chrono_literals;
using swim::Change;
using testing::HasSubstr;

struct ShutdownSequenceTest : testing::Test {
  ShutdownSequenceTest() {
    for (const int index : {0, 1}) view.apply_change(Change::kJoined, make_node(index));
  }
  void run_until(Instant end) {
    for (int wakeup_count = 0; sequence.get_next_deadline() <= end; ++wakeup_count) {
      ASSERT_LT(wakeup_count, 1000);
      sequence.run_timers(now = std::max(now, sequence.get_next_deadline()));
    }
    now = end;
  }

  Instant now = kStart;
  Instant left_at = kNever;
  Instant finished_at = kNever;
  int retransmit_count = 0;
  FakeLog log;
  NodeView view{{}, [](const auto&) {}, get_fixed_wall_time};
  ShutdownSequence sequence{view,
                            log,
                            {[] {}, [this] { ++retransmit_count; }, [this] { left_at = now; },
                             [this] { finished_at = now; }}};
};

TEST_F(ShutdownSequenceTest, RetransmitsRequestUntilPeersHaveLeft) {
  sequence.start_cluster_shutdown(now);
  run_until(kStart + 250ms);
  EXPECT_EQ(retransmit_count, 3);
  view.apply_change(Change::kLeft, make_node(1, State::kLeft));
  run_until(kStart + 2s);
  EXPECT_EQ(finished_at, kStart + 250ms);
}

TEST_F(ShutdownSequenceTest, TimesOutIfAPeerDoesNotLeave) {
  sequence.start_cluster_shutdown(now);
  run_until(kStart + 2s);
  EXPECT_EQ(finished_at, left_at + swim::kLeaveLinger);
  EXPECT_THAT(log.lines.at(0), HasSubstr("no confirmation that 1 of the other nodes left"));
}

}  // namespace
}  // namespace rollcall::agent
