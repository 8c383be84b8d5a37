#pragma once

#include <unistd.h>

#include <csignal>
#include <expected>
#include <optional>
#include <string>
#include <vector>

// Child processes. Both ways to start one reset SIGCHLD in the caller: a launcher may have left it
// ignored, and the kernel would then discard the child's status.
namespace rollcall {

// The null-terminated array that exec takes. It points into `strings`.
std::vector<char*> make_argv(const std::vector<std::string>& strings);

struct SpawnOptions {
  std::vector<std::pair<int, int>> redirections;  // dup2() arguments; a source of -1 is /dev/null
  char* const* environment = environ;
  std::optional<sigset_t> signal_mask;
};

// Executes the file `arguments[0]`. The error is an errno.
std::expected<pid_t, int> spawn_process(const std::vector<std::string>& arguments,
                                        const SpawnOptions& options);

// Like fork(2), but the child is killed when this process dies. Throws std::system_error.
pid_t fork_child();

// Blocks until `child` exits, and returns its wait status.
int wait_for_process(pid_t child);

// Raises this process's soft limit to its hard one. The usual 1,024 is for users of select(2).
void raise_descriptor_limit();

}  // namespace rollcall
