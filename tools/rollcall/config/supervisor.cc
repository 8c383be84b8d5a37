#include "tools/rollcall/config/supervisor.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <format>
#include <system_error>

#include "membership/agent/run.h"
#include "tools/rollcall/command_error.h"
#include "transport/os/process.h"
#include "transport/os/signal_mask.h"

namespace rollcall::config {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxStartupFailures = 5;
// An agent that dies with less uptime than this is restarted with exponential backoff.
constexpr Duration kMinStableUptime = 1s;
constexpr Duration kInitialBackoff = 10ms;

// A flag that a child sets and its parent reads. It is never unmapped.
std::atomic<bool>& allocate_shared_flag() {
  void* const memory = mmap(nullptr, sizeof(std::atomic<bool>), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return *new (memory) std::atomic<bool>(false);
}

// The child inherits the parsed configuration, so a restart needs neither the program's file nor
// the host file, which may be on a file server that the same fault made unavailable.
pid_t start_agent(const agent::Config& config, const sigset_t& original_mask) {
  if (const pid_t child = fork_child()) return child;
  sigprocmask(SIG_SETMASK, &original_mask, nullptr);
  std::exit(agent::run_agent(config));
}

// Returns the wait status, and whether a stop signal was forwarded.
std::pair<int, bool> wait_for_agent(pid_t child, const sigset_t& blocked_signals) {
  int status = 0;
  bool stop_requested = false;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const int signal_number = sigwaitinfo(&blocked_signals, nullptr);
    if (signal_number != SIGTERM && signal_number != SIGINT) continue;
    stop_requested = true;
    kill(child, SIGTERM);
  }
  return {status, stop_requested};
}

bool wait_for_stop_signal(Duration backoff) {
  const sigset_t stop_signals = make_signal_set({SIGTERM, SIGINT});
  const timespec timeout{.tv_sec = backoff / 1s, .tv_nsec = (backoff % 1s).count()};
  return sigtimedwait(&stop_signals, nullptr, &timeout) > 0;
}

// Drops `message` if stderr is not writable, so a full pipe cannot block the next restart.
void log_unless_blocked(const std::string& message) {
  pollfd log{.fd = STDERR_FILENO, .events = POLLOUT};
  if (poll(&log, 1, 0) > 0) cli::print_error("agent", message);
}

}  // namespace

int supervise_agent(agent::Config config) {
  std::signal(SIGPIPE, SIG_IGN);
  const sigset_t blocked_signals = make_signal_set({SIGTERM, SIGINT, SIGCHLD});
  const sigset_t original_mask = block_signals(blocked_signals);

  std::atomic<bool>& was_ready = allocate_shared_flag();
  config.on_ready = [&was_ready, notify_ready = std::move(config.on_ready)] {
    was_ready = true;
    if (notify_ready) notify_ready();
  };

  // Peers declare this node's workers failed after --stall-after.
  const Duration max_backoff = std::min<Duration>(kMinStableUptime, config.timers.stall_after / 4);
  Duration backoff{};
  pid_t child = start_agent(config, original_mask);
  for (int startup_failure_count = 0;;) {
    const Instant started = std::chrono::steady_clock::now();
    const auto [status, stop_requested] = wait_for_agent(child, blocked_signals);
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    const int signal_number = WTERMSIG(status);
    // The agent had not installed its handlers yet.
    if (signal_number == SIGTERM || signal_number == SIGINT) return cli::kExitSuccess;
    const std::string cause = std::format("the agent was killed by signal {}", signal_number);
    if (stop_requested) throw std::runtime_error(cause + " while it was leaving");

    startup_failure_count = was_ready.exchange(false) ? 0 : startup_failure_count + 1;
    if (startup_failure_count == kMaxStartupFailures) {
      throw std::runtime_error(cause + " at every start; check its memory limit");
    }
    const bool was_stable = std::chrono::steady_clock::now() - started >= kMinStableUptime;
    backoff = was_stable ? 0s : std::min(std::max(2 * backoff, kInitialBackoff), max_backoff);
    if (wait_for_stop_signal(backoff)) return cli::kExitSuccess;
    child = start_agent(config, original_mask);
    log_unless_blocked(cause + "; started it again");
  }
}

}  // namespace rollcall::config
