#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

#include "codec/workers/record.h"
#include "tools/rollcall/run/lease_guard.h"
#include "transport/os/descriptor.h"

namespace rollcall::run {

// Terminates this process with the signal in the wait `status`, or returns its exit code.
int propagate_wait_status(int status);

// Whether `signal` is SIGINT, SIGQUIT, SIGTERM or a terminal's hang-up, and this process does not
// ignore it. SIGHUP from a process commonly asks for a reload.
bool is_termination_request(const siginfo_t& signal);
// Stops this process if `signal_number`, which is blocked, is a terminal's stop signal.
void stop_if_requested(int signal_number);

// The wrapped program's process. It is forked first and blocks, so that the worker is registered
// under its pid before the program runs. It is killed if this process dies.
class ChildProcess {
 public:
  // Call it while this process has one thread. With `guard`, the program is the guard's child.
  explicit ChildProcess(const std::vector<std::string>& command, LeaseGuard* guard = nullptr);

  [[nodiscard]] pid_t get_pid() const { return pid_; }
  [[nodiscard]] LeaseGuard* get_guard() const { return guard_; }

  // Executes the program with `variables` (`NAME=VALUE`) set. Returns zero, or exec's errno.
  int exec_program(const std::vector<std::string>& variables);
  // Forwards signals until the child exits. Does not reap it, so the agent can read its status.
  workers::ExitStatus wait_for_exit();
  // Reaps the child, and returns its wait status.
  int reap_child();
  // Whether a signal that was sent to this process asked for the exit `status`.
  [[nodiscard]] bool was_interrupted(workers::ExitStatus status) const;

  // Kills the program and its descendants. Thread-safe; call it only before reap_child().
  void kill_tree() const;

 private:
  [[nodiscard]] pid_t get_direct_child() const {
    return guard_ != nullptr ? guard_->get_guard_pid() : pid_;
  }

  LeaseGuard* guard_;
  pid_t pid_ = 0;
  Descriptor channel_;
  sigset_t received_signals_{};
  bool has_termination_request_ = false;
};

}  // namespace rollcall::run
