#include <gmock/gmock.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <optional>

#include "tests/unit/transport/isolated_host.h"
#include "transport/ip/bound_sockets.h"
#include "transport/ip/host_checker.h"
#include "transport/os/descriptor_set.h"

namespace {
bool are_watches_exhausted = false;
}  // namespace

// Replaces libc's function in this program: fs.epoll.max_user_watches applies to the whole machine.
extern "C" int epoll_ctl(int epoll_set, int operation, int descriptor,
                         epoll_event* event) noexcept {
  if (!are_watches_exhausted || operation != EPOLL_CTL_ADD) {
    return int(::syscall(SYS_epoll_ctl, epoll_set, operation, descriptor, event));
  }
  errno = ENOSPC;
  return -1;
}

namespace rollcall::transport {
namespace {

using namespace std::chrono_literals;

class EpollExhaustion : public IsolatedHostTest {
 protected:
  EpollExhaustion() {
    std::array<int, 2> sockets{};
    ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets.data());
    local.reset(sockets[0]);
    remote.reset(sockets[1]);
    are_watches_exhausted = true;
  }
  ~EpollExhaustion() override { are_watches_exhausted = false; }

  void send_text(std::string_view text) { ::send(remote.get(), text.data(), text.size(), 0); }
  void receive_byte(int socket) {
    if (char byte = 0; ::recv(socket, &byte, 1, 0) == 1) received += byte;
  }

  agent::DescriptorSet descriptors{*loop};
  Descriptor local;
  Descriptor remote;
  std::string received;
};

TEST_F(EpollExhaustion, HostCheckStillReportsItsResult) {
  const BoundSockets target = bind_sockets(parse_ip("127.0.0.1"));
  std::optional<HostCheckResult> result;
  HostChecker checker(*loop, target.address,
                      [&](const Address&, HostCheckResult answer) { result = answer; });
  checker.start_check(target.address, 20s);
  ASSERT_TRUE(wait_until([&] {
    checker.drain_results();
    return checker.size() == 0;
  }));
  EXPECT_EQ(result, HostCheckResult::kAccepted);
}

TEST_F(EpollExhaustion, WatcherKeepsWorkingAndTakesTheNextFreeWatch) {
  DescriptorWatcher watcher(*loop, std::move(local),
                            [&] { receive_byte(watcher.get_descriptor()); });
  send_text("ab");
  ASSERT_TRUE(wait_until([&] { return received == "ab"; }));

  int writable_count = 0;
  watcher.pause_reading();
  send_text("c");
  watcher.notify_when_writable([&] { ++writable_count; });
  ASSERT_TRUE(wait_until([&] { return writable_count == 1; }));
  EXPECT_EQ(received, "ab");
  EXPECT_TRUE(watcher.is_polled());

  watcher.resume_reading();
  watcher.notify_when_writable([&] { ++writable_count; });
  are_watches_exhausted = false;
  ASSERT_TRUE(wait_until([&] { return received == "abc" && writable_count == 2; }));
  EXPECT_FALSE(watcher.is_polled());
  run_loop_for(1ms);  // completes the handlers that are already queued
  EXPECT_EQ(run_loop_for(3 * DescriptorWatcher::kPollInterval), 0U);
}

TEST_F(EpollExhaustion, PolledWatcherMayBeDestroyedByItsCallback) {
  std::optional<DescriptorWatcher> watcher;
  watcher.emplace(*loop, std::move(local), [] { FAIL() << "a callback after destruction"; });
  send_text("a");
  watcher->notify_when_writable([&] { watcher.reset(); });
  ASSERT_TRUE(wait_until([&] { return !watcher; }));
  EXPECT_EQ(::send(remote.get(), "b", 1, MSG_NOSIGNAL), -1);
}

TEST_F(EpollExhaustion, DescriptorSetReportsReadiness) {
  ASSERT_TRUE(descriptors.add_descriptor(local.get(), [&] {
    receive_byte(local.get());
    descriptors.remove_descriptor(local.get());
  }));
  send_text("ab");
  ASSERT_TRUE(wait_until([&] { return !received.empty(); }));
  run_loop_for(3 * DescriptorWatcher::kPollInterval);
  EXPECT_EQ(received, "a");
}

TEST_F(EpollExhaustion, StartUpFailsWithTheFix) {
  EXPECT_THAT(capture_setup_error([&] { agent::DescriptorSet{*loop}; }),
              testing::HasSubstr("raise fs.epoll.max_user_watches"));
}

}  // namespace
}  // namespace rollcall::transport
