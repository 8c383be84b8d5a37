#include "membership/host/oom/oom_detector.h"

#include <sys/eventfd.h>

#include <format>
#include <map>

#include "tests/unit/host/temporary_directory.h"

namespace rollcall::workers {
namespace {

using namespace std::chrono_literals;

enum class CgroupKind : std::uint8_t { kV2, kV1WithEventFd, kV1Polled };

// A /proc and a cgroup tree of regular files. Workers 1 to 3 are in one cgroup, after 5 earlier
// kills. A worker's instance is its pid.
class Oom : public TemporaryDirectoryTest, public testing::WithParamInterface<CgroupKind> {
 protected:
  Oom() {
    write_file("proc/self/mountinfo",
               std::format("30 1 0:1 / /nowhere rw - cgroup cgroup rw,cpu\n"
                           "31 1 0:2 /slurm {0}/v1 rw shared:9 - cgroup cgroup rw,cpuset,memory\n"
                           "32 1 0:3 / {0}/v2 rw shared:4 - cgroup2 cgroup2 rw\n",
                           directory.string()));
    if (GetParam() == CgroupKind::kV1WithEventFd) write_file("v1/job/cgroup.event_control", "");
    write_count(5);
    for (const std::uint32_t pid : {1, 2, 3}) start_worker(pid);
  }

  void start_worker(std::uint32_t pid) {
    // In v2, `task` has no memory controller of its own.
    write_file(std::format("proc/{}/cgroup", pid), GetParam() == CgroupKind::kV2
                                                       ? "0::/job/task\n"
                                                       : "4:cpuset,memory:/slurm/job\n0::/\n");
    write_file(std::format("proc/{}/status", pid), "Name:\tw\nShdPnd:\t0000000000004000\n");
    detector.watch_process(pid, pid);
    run_for(0ms);
  }
  void write_count(int count) const {
    if (GetParam() == CgroupKind::kV2) {
      write_file(
          "v2/job/memory.events",
          std::format("low 0\nhigh 0\nmax 9\noom 8\noom_kill {}\noom_group_kill 0\n", count));
    } else {
      write_file("v1/job/memory.oom_control",
                 std::format("oom_kill_disable 0\nunder_oom 0\noom_kill {}\n", count));
    }
  }
  // As the OOM killer does, before it sends the signal.
  void count_kills(int count) {
    if (GetParam() == CgroupKind::kV1WithEventFd) {
      ::eventfd_write(handlers.begin()->first, 1);
      run_for(20ms);
    }
    write_count(kill_count += count);
  }
  void send_sigkill(std::uint32_t pid) const {
    write_file(std::format("proc/{}/status", pid), "Name:\tw\nShdPnd:\t0000000000000100\n");
  }
  void run_for(Duration duration) {
    for (const auto& [descriptor, handler] : handlers) handler(now);
    const Instant end = now + duration;
    while (detector.get_next_deadline() <= end)
      detector.run_timers(now = std::max(now, detector.get_next_deadline()));
    now = end;
  }

  int kill_count = 5;
  Instant now{1h};
  std::map<int, std::function<void(Instant)>> handlers;
  OomDetector detector{
      [this](int descriptor, auto handler) { handlers[descriptor] = std::move(handler); },
      [this](int descriptor) { handlers.erase(descriptor); }, directory / "proc"};
};
INSTANTIATE_TEST_SUITE_P(Cgroups, Oom,
                         testing::Values(CgroupKind::kV2, CgroupKind::kV1WithEventFd,
                                         CgroupKind::kV1Polled));

TEST_P(Oom, VictimIsReportedAndTheSiblingThatIsKilledNextIsNot) {
  run_for(1min);
  count_kills(1);
  send_sigkill(2);
  EXPECT_TRUE(detector.was_oom_killed(2, now));
  send_sigkill(1);
  EXPECT_FALSE(detector.was_oom_killed(1, now));
}

TEST_P(Oom, KillsBeforeTheWatchDoNotCount) {
  send_sigkill(1);
  EXPECT_FALSE(detector.was_oom_killed(1, now));
  count_kills(1);
  start_worker(4);
  send_sigkill(4);
  EXPECT_FALSE(detector.was_oom_killed(4, now));
}

TEST_P(Oom, KillOfAnotherProcessIsNotKeptForAWorker) {
  count_kills(1);
  run_for(GetParam() == CgroupKind::kV1Polled ? OomDetector::kPollInterval : 2ms);
  send_sigkill(1);
  EXPECT_FALSE(detector.was_oom_killed(1, now));
}

TEST_P(Oom, VictimThatIsSlowToExitIsRemembered) {
  count_kills(1);
  send_sigkill(1);
  run_for(10s);
  send_sigkill(2);
  EXPECT_FALSE(detector.was_oom_killed(2, now));
  EXPECT_TRUE(detector.was_oom_killed(1, now));
}

TEST_P(Oom, MoreDeathsThanKillsAreAmbiguous) {
  count_kills(1);
  send_sigkill(1);
  std::filesystem::remove_all(directory / "proc/2");  // reaped
  EXPECT_FALSE(detector.was_oom_killed(1, now));
  EXPECT_FALSE(detector.was_oom_killed(2, now));
}

TEST_P(Oom, GroupKillCountsEachWorker) {
  count_kills(4);
  for (const std::uint32_t pid : {1, 2, 3}) send_sigkill(pid);
  for (const std::uint32_t pid : {1, 2, 3}) EXPECT_TRUE(detector.was_oom_killed(pid, now));
}

TEST_P(Oom, IncrementWhileTheAgentWasStoppedIsNotClaimed) {
  write_count(++kill_count);
  now += 10s;
  send_sigkill(1);
  detector.run_timers(now);
  EXPECT_FALSE(detector.was_oom_killed(1, now));
}

TEST_P(Oom, TimerRunsOnlyWhileThereAreWorkers) {
  run_for(1min);
  EXPECT_NE(detector.get_next_deadline(), kNever);
  for (const std::uint32_t pid : {1, 2, 3}) detector.unwatch_process(pid);
  run_for(1s);
  EXPECT_EQ(detector.get_next_deadline(), kNever);
}

}  // namespace
}  // namespace rollcall::workers
