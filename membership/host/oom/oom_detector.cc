#include "membership/host/oom/oom_detector.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "codec/text/strings.h"
#include "transport/os/file.h"

namespace rollcall::workers {
namespace {

using namespace std::chrono_literals;

// A program may move itself, as `cgexec` does, and an exiting process shows no v1 cgroup. So its
// cgroup is read again at intervals that grow by this factor, up to the maximum.
constexpr int kLocateBackoffFactor = 3;
constexpr Duration kMaxLocateInterval = 5s;
// Between v1's notification and the kill, the kernel selects a victim and prints a report.
constexpr Duration kMaxOomDuration = 1s;
constexpr Duration kOomPollInterval = 2ms;
// After a longer gap between samples, as when this agent was stopped, an increment has no known
// time.
constexpr Duration kMaxSampleGap = 3 * OomDetector::kPollInterval;
// memory.oom.group kills one process after another, so the counter may rise during a scan.
constexpr int kMaxScanCount = 4;
constexpr std::size_t kMaxProcFileBytes = std::size_t{16} << 20;

}  // namespace

OomDetector::~OomDetector() {
  while (!processes_.empty()) unwatch_process(processes_.begin()->first);
  if (inotify_) unwatch_descriptor_(inotify_.get());
}

void OomDetector::watch_process(std::uint64_t instance, std::uint32_t pid) {
  unwatch_process(instance);
  processes_[instance].pid = pid;
  next_deadline_ = kDistantPast;
}

void OomDetector::unwatch_process(std::uint64_t instance) {
  if (const auto extracted = processes_.extract(instance)) release_cgroup(extracted.mapped());
}

bool OomDetector::was_oom_killed(std::uint64_t instance, Instant now) {
  const auto found = processes_.find(instance);
  if (found == processes_.end()) return false;
  if (const auto cgroup = found->second.cgroup) sample_counter((*cgroup)->second, now);
  return found->second.verdict == Verdict::kVictim;
}

void OomDetector::run_timers(Instant now) {
  // A poll shares a wake-up that the agent has anyway, if there is one in its last quarter.
  if (now + kPollInterval / 4 < next_deadline_) return;
  next_deadline_ = kNever;
  for (auto& [instance, process] : processes_) {
    if (now >= process.locate_at) locate_cgroup(process, now);
    next_deadline_ = std::min(next_deadline_, process.locate_at);
  }
  for (auto& [path, cgroup] : cgroups_) {
    if (now + kPollInterval / 4 >= cgroup.sample_at) poll_counter(cgroup, now);
    next_deadline_ = std::min(next_deadline_, cgroup.sample_at);
  }
}

std::string OomDetector::read_proc_file(const std::string& name) const {
  return try_read_file(proc_directory_ + '/' + name, kMaxProcFileBytes).value_or("");
}

// A fatal signal stays pending until the process is reaped. After that, it may have had one.
bool OomDetector::has_received_sigkill(const Process& process) const {
  constexpr std::string_view kKey = "\nShdPnd:\t";
  const std::string status = read_proc_file(std::to_string(process.pid) + "/status");
  if (!status.contains(kKey)) return true;
  const std::string_view rest = std::string_view(status).substr(status.find(kKey) + kKey.size());
  const auto signal_mask = parse_unsigned<std::uint64_t>(rest.substr(0, rest.find('\n')), 16);
  return (signal_mask.value_or(0) >> (SIGKILL - 1) & 1) != 0;
}

// Cgroups.

void OomDetector::locate_cgroup(Process& process, Instant now) {
  process.locate_at =
      process.locate_interval > kMaxLocateInterval ? kNever : now + process.locate_interval;
  process.locate_interval *= kLocateBackoffFactor;
  if (!mounts_) mounts_ = parse_cgroup_mounts(read_proc_file("self/mountinfo"));
  const auto location =
      find_oom_counter(read_proc_file(std::to_string(process.pid) + "/cgroup"), *mounts_);
  if (!location || (process.cgroup && (*process.cgroup)->first == location->get_path())) return;
  if (process.cgroup && has_received_sigkill(process)) return;  // v1 now shows the root cgroup
  release_cgroup(process);
  const std::optional<Cgroups::iterator> cgroup = open_cgroup(*location, now);
  if (!cgroup) return;
  sample_counter((*cgroup)->second, now);  // earlier kills were of other processes
  ++(*cgroup)->second.process_count;
  process.cgroup = cgroup;
}

std::optional<OomDetector::Cgroups::iterator> OomDetector::open_cgroup(
    const OomCounterFile& location, Instant now) {
  const std::string path = location.get_path();
  if (const auto found = cgroups_.find(path); found != cgroups_.end()) return found;
  Descriptor counter_file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const std::optional<std::uint64_t> kill_count = read_oom_kill_count(counter_file);
  if (!kill_count) return std::nullopt;
  const auto entry =
      cgroups_.emplace(path, Cgroup{std::move(counter_file), *kill_count, now}).first;
  Cgroup& cgroup = entry->second;
  if (location.is_v1) {
    cgroup.event_fd = open_v1_oom_eventfd(location, cgroup.counter_file);
    if (cgroup.event_fd) {
      watch_descriptor_(cgroup.event_fd.get(),
                        [this, &cgroup](Instant time) { sample_counter(cgroup, time); });
    }
    return entry;
  }
  if (!inotify_) {
    inotify_.reset(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
    if (inotify_)
      watch_descriptor_(inotify_.get(), [this](Instant time) { handle_inotify_events(time); });
  }
  cgroup.inotify_watch = ::inotify_add_watch(inotify_.get(), path.c_str(), IN_MODIFY);
  return entry;
}

void OomDetector::release_cgroup(Process& process) {
  const std::optional<Cgroups::iterator> entry = std::exchange(process.cgroup, std::nullopt);
  if (!entry || --(*entry)->second.process_count > 0) return;
  const Cgroup& cgroup = (*entry)->second;
  if (cgroup.event_fd) unwatch_descriptor_(cgroup.event_fd.get());
  if (cgroup.inotify_watch >= 0) ::inotify_rm_watch(inotify_.get(), cgroup.inotify_watch);
  cgroups_.erase(*entry);
}

// Samples.

void OomDetector::handle_inotify_events(Instant now) {
  // An event of a watched file has no name, so its size is fixed.
  for (inotify_event event{}; ::read(inotify_.get(), &event, sizeof event) > 0;) {
    for (auto& [path, cgroup] : cgroups_) {
      if (cgroup.inotify_watch == event.wd) sample_counter(cgroup, now);
    }
  }
}

// A counter with notifications needs no read, only a record that this agent was running.
void OomDetector::poll_counter(Cgroup& cgroup, Instant now) {
  if ((cgroup.inotify_watch < 0 && !cgroup.event_fd) || now < cgroup.oom_expected_until ||
      now - cgroup.sampled_at > kMaxSampleGap) {
    return sample_counter(cgroup, now);
  }
  cgroup.sampled_at = now;
  cgroup.sample_at = now + kPollInterval;
}

void OomDetector::sample_counter(Cgroup& cgroup, Instant now) {
  const std::optional<std::uint64_t> kill_count = read_oom_kill_count(cgroup.counter_file);
  if (eventfd_t count = 0; cgroup.event_fd && ::eventfd_read(cgroup.event_fd.get(), &count) == 0)
    cgroup.oom_expected_until = now + kMaxOomDuration;
  const bool is_oom_expected = now < cgroup.oom_expected_until;
  // v1 counts, and does not notify, a kill for the whole host's memory.
  const bool is_recent =
      now - cgroup.sampled_at <= kMaxSampleGap && (!cgroup.event_fd || is_oom_expected);
  if (kill_count > cgroup.kill_count) attribute_kills(cgroup, *kill_count, is_recent);
  cgroup.sampled_at = now;
  cgroup.sample_at = now + (is_oom_expected ? kOomPollInterval : kPollInterval);
  next_deadline_ = std::min(next_deadline_, cgroup.sample_at);
}

void OomDetector::attribute_kills(Cgroup& cgroup, std::uint64_t kill_count, bool is_recent) {
  std::vector<Process*> killed;
  for (int scan = 0; scan < kMaxScanCount; ++scan) {
    for (auto& [instance, process] : processes_) {
      if (!process.cgroup || &(*process.cgroup)->second != &cgroup ||
          process.verdict != Verdict::kNone || !has_received_sigkill(process)) {
        continue;
      }
      process.verdict = Verdict::kAmbiguous;
      killed.push_back(&process);
    }
    const std::uint64_t latest_count =
        read_oom_kill_count(cgroup.counter_file).value_or(kill_count);
    if (std::exchange(kill_count, latest_count) == latest_count) break;
  }
  const std::uint64_t increment = kill_count - std::exchange(cgroup.kill_count, kill_count);
  if (!is_recent || killed.size() > increment) return;
  for (Process* process : killed) process->verdict = Verdict::kVictim;
}

}  // namespace rollcall::workers
