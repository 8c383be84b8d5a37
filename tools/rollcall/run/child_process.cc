#include "tools/rollcall/run/child_process.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "tools/rollcall/run/process_tree.h"
#include "transport/os/file.h"
#include "transport/os/process.h"
#include "transport/os/signal_mask.h"

namespace rollcall::run {
namespace {

// The shell's exit status conventions.
constexpr int kExitNotExecutable = 126;
constexpr int kExitNotFound = 127;
constexpr int kExitSignalBase = 128;

int check_syscall(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  return result;
}

// Raises `signal` and briefly unblocks it, so that its disposition takes effect.
void raise_unblocked(int signal) {
  const sigset_t signal_set = make_signal_set({signal});
  ::raise(signal);
  ::pthread_sigmask(SIG_UNBLOCK, &signal_set, nullptr);
  block_signals(signal_set);
}

// Reads NUL-terminated variables from `channel` until EOF. Empty input cancels the exec.
[[noreturn]] void wait_and_exec(const std::vector<std::string>& command, int channel) {
  std::string variables = read_descriptor(channel, SIZE_MAX).value_or("");
  if (variables.empty()) ::_exit(EXIT_FAILURE);
  for (std::size_t start = 0; start < variables.size(); start = variables.find('\0', start) + 1) {
    ::putenv(&variables[start]);
  }

  ::execvp(command[0].c_str(), make_argv(command).data());
  const int exec_errno = errno;
  ::send(channel, &exec_errno, sizeof exec_errno, MSG_NOSIGNAL);
  ::_exit(exec_errno == ENOENT ? kExitNotFound : kExitNotExecutable);
}

// A terminal signals the whole foreground group, but sends a hang-up only to the session leader.
bool was_delivered_to_child(const siginfo_t& signal) {
  return signal.si_code == SI_KERNEL &&
         !((signal.si_signo == SIGHUP || signal.si_signo == SIGCONT) && ::getsid(0) == ::getpid());
}

}  // namespace

int propagate_wait_status(int status) {
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  ::prctl(PR_SET_DUMPABLE, 0);  // or this process's core might replace the child's
  static_cast<void>(std::signal(WTERMSIG(status), SIG_DFL));
  raise_unblocked(WTERMSIG(status));
  return kExitSignalBase + WTERMSIG(status);  // PID 1 of a container survives the signal
}

bool is_termination_request(const siginfo_t& signal) {
  const bool is_hangup = signal.si_signo == SIGHUP && signal.si_code == SI_KERNEL;
  struct sigaction action{};
  return (is_hangup ||
          std::ranges::contains(std::array{SIGINT, SIGQUIT, SIGTERM}, signal.si_signo)) &&
         ::sigaction(signal.si_signo, nullptr, &action) == 0 && action.sa_handler != SIG_IGN;
}

void stop_if_requested(int signal_number) {
  if (signal_number == SIGTSTP || signal_number == SIGTTIN || signal_number == SIGTTOU)
    raise_unblocked(signal_number);
}

ChildProcess::ChildProcess(const std::vector<std::string>& command, LeaseGuard* guard)
    : guard_(guard) {
  std::array<int, 2> socket_fds{};
  check_syscall(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, socket_fds.data()));
  channel_.reset(socket_fds[0]);
  const Descriptor child_socket(socket_fds[1]);
  pid_ = guard != nullptr ? guard->fork_program({socket_fds[0], socket_fds[1]}) : fork_child();
  if (pid_ != 0) return;
  channel_.reset();
  wait_and_exec(command, child_socket.get());
}

int ChildProcess::exec_program(const std::vector<std::string>& variables) {
  block_signals(make_full_signal_set());
  for (const std::string& variable : variables) {
    ::send(channel_.get(), variable.c_str(), variable.size() + 1, MSG_NOSIGNAL);
  }
  ::shutdown(channel_.get(), SHUT_WR);
  int exec_errno = 0;
  const bool failed = ::read(channel_.get(), &exec_errno, sizeof exec_errno) == sizeof exec_errno;
  channel_.reset();
  return failed ? exec_errno : 0;
}

workers::ExitStatus ChildProcess::wait_for_exit() {
  const sigset_t full_set = make_full_signal_set();
  while (true) {
    siginfo_t exit_info{};
    check_syscall(::waitid(P_ALL, 0, &exit_info, WEXITED | WNOHANG | WNOWAIT));
    if (exit_info.si_pid != 0 && exit_info.si_pid != get_direct_child()) {
      wait_for_process(exit_info.si_pid);  // an orphan that this process adopted as a subreaper
      continue;
    }
    if (exit_info.si_pid != 0) {
      using Kind = workers::ExitStatus::Kind;
      return {exit_info.si_code == CLD_EXITED ? Kind::kExit : Kind::kSignal,
              std::uint8_t(exit_info.si_status)};
    }
    siginfo_t signal{};
    const int signal_number = ::sigwaitinfo(&full_set, &signal);
    if (signal_number < 0 || signal_number == SIGCHLD) continue;
    if (signal.si_pid != pid_) {
      ::sigaddset(&received_signals_, signal_number);
      has_termination_request_ |= is_termination_request(signal);
    }
    if (guard_ != nullptr) {  // the program is in another session, which no terminal signals
      guard_->forward_signal(signal_number, /*is_for_group=*/signal.si_code == SI_KERNEL);
    } else if (!was_delivered_to_child(signal) && signal.si_pid != pid_) {
      ::kill(pid_, signal_number);  // unless the child signaled its own group, or its parent
    }
    stop_if_requested(signal_number);
  }
}

int ChildProcess::reap_child() { return wait_for_process(get_direct_child()); }

bool ChildProcess::was_interrupted(workers::ExitStatus status) const {
  const int fatal_signal = status.get_signal().value_or(status.number - kExitSignalBase);
  return has_termination_request_ || ::sigismember(&received_signals_, fatal_signal) == 1;
}

void ChildProcess::kill_tree() const {
  if (guard_ == nullptr) return kill_process_tree(pid_);
  guard_->forward_signal(SIGKILL, /*is_for_group=*/false);  // the guard kills the rest
}

}  // namespace rollcall::run
