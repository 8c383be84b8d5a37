#include "transport/psm2/helper/peer_wakeup.h"

#include <sys/signalfd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <string>
#include <system_error>
#include <tuple>

#include "transport/os/signal_mask.h"
#include "transport/psm2/endpoint_id.h"

namespace rollcall::psm2 {
namespace {

// Ignored by default, so a process that reuses a dead peer's pid is unaffected.
constexpr int kWakeupSignal = SIGURG;
constexpr int kTimerSignal = SIGVTALRM;
constexpr timespec kRepeatInterval{.tv_nsec = 250'000};

std::atomic<std::uint64_t> repeated_id;

void repeat_wakeup(int /*signal*/) {
  const int saved_errno = errno;
  wake_peer(repeated_id);
  errno = saved_errno;
}

std::string read_process_name(const std::string& pid) {
  std::string name;
  std::getline(std::ifstream("/proc/" + pid + "/comm"), name);
  return name;
}

}  // namespace

Descriptor open_wakeup_descriptor() {
  std::signal(kTimerSignal, repeat_wakeup);
  const sigset_t signals = make_signal_set({kWakeupSignal});
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  Descriptor descriptor(::signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!descriptor) throw std::system_error(errno, std::generic_category(), "signalfd failed");
  return descriptor;
}

void clear_wakeup(int descriptor) {
  signalfd_siginfo info;
  std::ignore = ::read(descriptor, &info, sizeof info);
}

bool can_wake_peer(std::uint64_t id) {
  return read_process_name(std::to_string(get_shared_memory_pid(id))) == read_process_name("self");
}

void wake_peer(std::uint64_t id) {
  if (const pid_t pid = get_shared_memory_pid(id); pid > 0) ::kill(pid, kWakeupSignal);
}

RepeatedWakeup::RepeatedWakeup(std::uint64_t id) {
  repeated_id = id;
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = kTimerSignal;
  if (::timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0)
    throw std::system_error(errno, std::generic_category(), "timer_create failed");
  const itimerspec schedule{.it_interval = kRepeatInterval, .it_value = kRepeatInterval};
  ::timer_settime(timer_, 0, &schedule, nullptr);
}

}  // namespace rollcall::psm2
