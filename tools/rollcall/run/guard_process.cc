#include "tools/rollcall/run/guard_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <array>
#include <ctime>
#include <system_error>

#include "membership/client/core/connection.h"
#include "membership/host/process_info.h"
#include "tools/rollcall/run/child_process.h"
#include "tools/rollcall/run/process_tree.h"
#include "transport/os/boot_clock.h"
#include "transport/os/process.h"
#include "transport/os/signal_mask.h"

namespace rollcall::run {
namespace {

using Kind = GuardMessage::Kind;

constexpr Duration kReleaseTimeout = std::chrono::seconds(1);
// The agent would grant the lock to a stopped `run`, which then starts no program. So the guard
// withdraws the claim when kMaxStoppedCount consecutive checks find `run` stopped.
constexpr std::int64_t kStopCheckIntervalNs = 1'000'000'000;
constexpr int kMaxStoppedCount = 3;

int check_syscall(int result) {
  if (result >= 0) return result;
  throw std::system_error(errno, std::generic_category(), "cannot set up the lease guard");
}

// While this object exists, the exit of this process for any cause makes the kernel send SIGKILL to
// the process group. Closing either end of a pipe signals the owner of the other end.
class GroupKillSwitch {
 public:
  explicit GroupKillSwitch(pid_t group) {
    std::array<int, 2> fds{};
    check_syscall(::pipe2(fds.data(), O_CLOEXEC));
    ends_ = {Descriptor(fds[0]), Descriptor(fds[1])};
    for (const int end : fds) {
      check_syscall(::fcntl(end, F_SETOWN, -group));
      check_syscall(::fcntl(end, F_SETSIG, SIGKILL));
      check_syscall(::fcntl(end, F_SETFL, O_ASYNC));
    }
  }

  void kill_group() { ends_ = {}; }

 private:
  std::array<Descriptor, 2> ends_;
};

class Guard {
 public:
  // The timer and the parent's death send SIGCONT, which also resumes a stopped guard.
  Guard(GuardChannel& channel, pid_t program)
      : channel_(channel), program_(program), kill_switch_(program) {
    const sigset_t wakeup_signals = make_signal_set({SIGCHLD, SIGCONT});
    signal_fd_.reset(check_syscall(::signalfd(-1, &wakeup_signals, SFD_NONBLOCK)));
    sigevent event{.sigev_signo = SIGCONT, .sigev_notify = SIGEV_SIGNAL};
    check_syscall(::timer_create(CLOCK_BOOTTIME, &event, &timer_));
    check_syscall(::prctl(PR_SET_PDEATHSIG, SIGCONT));
  }

  // Returns the program's wait status, after its tree is reaped and the claim is released.
  int supervise_tree() {
    channel_.send_message({Kind::kForked, program_});
    const std::string cause = wait_for_end();
    kill_switch_.kill_group();
    kill_descendants();
    channel_.send_message({Kind::kEnded, 0, cause});
    if (claim_id_ != 0) release_claim(socket_, claim_id_);
    return program_status_;
  }

 private:
  // Returns why the tree must be killed; empty if the program or `run` has exited.
  std::string wait_for_end() {
    std::array<pollfd, 2> poll_fds{{{.fd = channel_.get_descriptor(), .events = POLLIN},
                                    {.fd = signal_fd_.get(), .events = POLLIN}}};
    for (bool is_armed = false;;) {
      std::array<signalfd_siginfo, 2> signals{};
      std::ignore = ::read(signal_fd_.get(), signals.data(), sizeof signals);
      if (reap_children()) return "";
      while (const auto message = channel_.receive_message()) handle_message(*message);
      if (channel_.is_closed()) return "";

      const std::int64_t now_ns = read_boot_clock().count();
      if (expiry_ns_ && now_ns >= *expiry_ns_) {
        return "the lock's lease was lost, so the program was killed; check 'rollcall status' for "
               "a quorum, "
               "and that neither the agent nor 'run' was stopped";
      }
      if (!expiry_ns_ && now_ns >= next_stop_check_ns_) {
        next_stop_check_ns_ = now_ns + kStopCheckIntervalNs;
        const auto parent = workers::read_stat(::getppid());
        stopped_count_ = parent && parent->is_stopped ? stopped_count_ + 1 : 0;
        if (stopped_count_ == kMaxStoppedCount)
          return "stopped while waiting for the lock, so the claim was withdrawn; start it again";
      }
      arm_timer(expiry_ns_.value_or(next_stop_check_ns_));
      if (expiry_ns_ && !std::exchange(is_armed, true)) channel_.send_message({Kind::kArmed});
      ::poll(poll_fds.data(), poll_fds.size(), -1);
    }
  }

  // Returns whether the program was among them.
  bool reap_children() {
    int status = 0;
    for (pid_t pid = 0; pid != program_;) {
      pid = ::waitpid(-1, &status, WNOHANG);
      if (pid <= 0) return false;
    }
    program_status_ = status;
    return true;
  }

  void handle_message(const GuardMessage& message) {
    if (message.kind == Kind::kClaim) {
      claim_id_ = std::uint64_t(message.value);
      socket_ = message.text;
    } else if (message.kind == Kind::kLease) {
      if (expiry_ns_ || message.value != 0) expiry_ns_ = message.value;  // else `run` was refused
    } else {
      ::kill(message.kind == Kind::kGroupSignal ? -program_ : program_, int(message.value));
    }
  }

  void arm_timer(std::int64_t time_ns) const {
    const itimerspec timeout{.it_value = {time_ns / std::nano::den, time_ns % std::nano::den}};
    ::timer_settime(timer_, TIMER_ABSTIME, &timeout, nullptr);
  }

  GuardChannel& channel_;
  pid_t program_;
  int program_status_ = SIGKILL;  // a wait status
  GroupKillSwitch kill_switch_;
  Descriptor signal_fd_;
  timer_t timer_{};

  std::string socket_;
  std::uint64_t claim_id_ = 0;
  std::optional<std::int64_t> expiry_ns_;  // empty until the lock is granted
  std::int64_t next_stop_check_ns_ = 0;
  int stopped_count_ = 0;
};

}  // namespace

void run_guard_process(GuardChannel& channel, const std::vector<int>& program_descriptors) try {
  // A signal to the group or the session of `run`, or to the program's group, misses the guard.
  check_syscall(::setsid());
  become_subreaper();
  const pid_t program = fork_child();
  if (program == 0) return;
  block_signals(make_full_signal_set());
  check_syscall(::setpgid(program, program));
  ::prctl(PR_SET_NAME, "lease-guard");  // so does one to all processes named `rollcall`
  for (const int descriptor : program_descriptors) ::close(descriptor);
  ::_exit(propagate_wait_status(Guard(channel, program).supervise_tree()));
} catch (const std::exception& error) {
  channel.send_message({Kind::kSetupFailed, 0, error.what()});
  ::_exit(EXIT_FAILURE);
}

void release_claim(const std::string& socket, std::uint64_t claim_id) noexcept try {
  client::Connection::connect_to_agent(socket).send_and_receive(local::ReleaseLock{claim_id},
                                                                kReleaseTimeout);
} catch (const std::exception&) {
}

}  // namespace rollcall::run
