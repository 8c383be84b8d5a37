#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/rollcall/run/guard_channel.h"

namespace rollcall::run {

// Confines a program and all its descendants to a lease. A guard process between `run` and the
// program is their subreaper, and `run` forwards each renewal to it.
//
//   fault                            who kills the tree, and when
//   the program exits                the guard, at once
//   `run` is killed                  the guard, at once
//   no renewal, or `run` is stopped  the guard at the expiry, even if it is stopped itself
//   the guard is killed              the kernel kills the program's group, and `run` the rest
//
// Whichever reaps the tree then releases the lock. A PID namespace would need a user namespace
// without root, in which programs such as ssh and sudo fail.
class LeaseGuard {
 public:
  // Like fork_child(), but the new process is the guard's child, and leads a process group in the
  // guard's session. The guard closes `program_descriptors`, and exits with the program's status.
  pid_t fork_program(const std::vector<int>& program_descriptors);
  [[nodiscard]] pid_t get_guard_pid() const { return guard_pid_; }

  // Call it before the claim is sent to the agent at `socket`.
  void set_claim(const std::string& socket, std::uint64_t claim_id);
  // Thread-safe, and does not block. An `expiry_ns` of zero ends the lease.
  void update_lease(std::int64_t expiry_ns) const;
  // Blocks until the guard enforces the first lease, or has killed the program.
  void wait_until_armed() const;
  // Whether the guard has reaped the program, or was killed.
  bool has_ended();

  void forward_signal(int signal_number, bool is_for_group) const;

  // Call it after the guard's exit, with SIGCHLD blocked. Returns why the guard killed the program,
  // as "cause; fix", or nothing if it did not.
  std::string finish_supervision();

 private:
  GuardChannel channel_;
  pid_t guard_pid_ = 0;
  std::vector<pid_t> unrelated_children_;  // as after `rollcall agent & exec rollcall run ...`
  std::string socket_;
  std::uint64_t claim_id_ = 0;
  std::optional<std::string> end_cause_;
};

}  // namespace rollcall::run
