#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "codec/base/time.h"
#include "membership/host/oom/memory_cgroup.h"

namespace rollcall::workers {

// Tells the OOM killer's SIGKILL from any other.
//
// A cgroup counts its OOM kills but does not name the victims. The kernel raises the counter just
// before it sends the signal, so the detector reads the counter as soon as it may have risen, and
// looks at which of the cgroup's workers have been sent SIGKILL. They are victims only if the
// counter rose by at least their number. An increment is never kept for a later SIGKILL.
class OomDetector {
 public:
  using WatchDescriptor = std::function<void(int descriptor, std::function<void(Instant)>)>;
  using UnwatchDescriptor = std::function<void(int descriptor)>;

  // For a cgroup that sends no notification.
  static constexpr Duration kPollInterval = std::chrono::milliseconds(100);

  OomDetector(WatchDescriptor watch, UnwatchDescriptor unwatch, std::string proc = "/proc")
      : watch_descriptor_(std::move(watch)),
        unwatch_descriptor_(std::move(unwatch)),
        proc_directory_(std::move(proc)) {}
  ~OomDetector();
  OomDetector(const OomDetector&) = delete;
  OomDetector& operator=(const OomDetector&) = delete;

  // Takes effect at the next run_timers(), which is then due.
  void watch_process(std::uint64_t instance, std::uint32_t pid);
  void unwatch_process(std::uint64_t instance);
  // For a watched instance that ended by SIGKILL.
  bool was_oom_killed(std::uint64_t instance, Instant now);

  [[nodiscard]] Instant get_next_deadline() const { return next_deadline_; }
  void run_timers(Instant now);

 private:
  struct Cgroup {
    Descriptor counter_file;
    std::uint64_t kill_count = 0;  // at the last sample
    Instant sampled_at;
    std::size_t process_count = 0;
    int inotify_watch = -1;        // v2: notifies after each increment
    Descriptor event_fd;           // v1: notifies before an increment
    Instant oom_expected_until{};  // follows a notification of `event_fd`
    Instant sample_at = kNever;
  };
  using Cgroups = std::map<std::string, Cgroup>;  // by the counter's path

  enum class Verdict : std::uint8_t { kNone, kVictim, kAmbiguous };
  struct Process {
    std::uint32_t pid = 0;
    std::optional<Cgroups::iterator> cgroup;
    Verdict verdict = Verdict::kNone;
    Instant locate_at = kDistantPast;
    Duration locate_interval = std::chrono::milliseconds(2);
  };

  // Empty on error.
  [[nodiscard]] std::string read_proc_file(const std::string& name) const;
  [[nodiscard]] bool has_received_sigkill(const Process& process) const;
  void locate_cgroup(Process& process, Instant now);
  std::optional<Cgroups::iterator> open_cgroup(const OomCounterFile& location, Instant now);
  void release_cgroup(Process& process);
  void handle_inotify_events(Instant now);
  void poll_counter(Cgroup& cgroup, Instant now);
  void sample_counter(Cgroup& cgroup, Instant now);
  void attribute_kills(Cgroup& cgroup, std::uint64_t kill_count, bool is_recent);

  WatchDescriptor watch_descriptor_;
  UnwatchDescriptor unwatch_descriptor_;
  std::string proc_directory_;
  std::optional<std::vector<CgroupMount>> mounts_;  // read at first use
  Descriptor inotify_;
  Cgroups cgroups_;
  std::map<std::uint64_t, Process> processes_;
  Instant next_deadline_ = kNever;
};

}  // namespace rollcall::workers
