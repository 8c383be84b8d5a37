#include "membership/swim/dissemination/replay_guard.h"

#include <gtest/gtest.h>

namespace rollcall::swim {
namespace {

using namespace std::chrono_literals;

constexpr Instant kStart{1h};
const peer::Contact kSender{.position = 7, .generation = Generation(1)};

TEST(ReplayGuard, RejectsReplayAfterItsStampWasRemoved) {
  ReplayGuard guard(kStart);
  ASSERT_TRUE(guard.accept_stamp(kSender, 1s, kStart + 1s));
  const Instant now = kStart + 2s + kProtocol.packet_lifetime;
  guard.remove_expired(now);
  EXPECT_FALSE(guard.accept_stamp(kSender, 1s, now));
  EXPECT_TRUE(guard.accept_stamp(kSender, 2s, now));
}

TEST(ReplayGuard, RejectsReplayThatIsOlderThanTheWindow) {
  ReplayGuard guard(kStart);
  const Instant now = kStart + 1s;
  for (std::size_t index = 0; index <= kProtocol.replay_window; ++index)
    ASSERT_TRUE(guard.accept_stamp(kSender, index * 2ms, now));
  EXPECT_FALSE(guard.accept_stamp(kSender, 0ms, now));
  EXPECT_TRUE(guard.accept_stamp(kSender, 3ms, now)) << "reordered within the window";
}

}  // namespace
}  // namespace rollcall::swim
