#include "transport/os/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cerrno>
#include <expected>
#include <system_error>

namespace rollcall {

std::vector<char*> make_argv(const std::vector<std::string>& strings) {
  std::vector<char*> argv(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) argv[i] = const_cast<char*>(strings[i].c_str());
  return argv;
}

std::expected<pid_t, int> spawn_process(const std::vector<std::string>& arguments,
                                        const SpawnOptions& options) {
  std::signal(SIGCHLD, SIG_DFL);
  const std::vector<char*> argv = make_argv(arguments);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (const auto& [source, target] : options.redirections) {
    source < 0 ? ::posix_spawn_file_actions_addopen(&actions, target, "/dev/null", O_RDWR, 0)
               : ::posix_spawn_file_actions_adddup2(&actions, source, target);
  }
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  if (options.signal_mask) {
    ::posix_spawnattr_setsigmask(&attributes, &*options.signal_mask);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  }
  pid_t pid = 0;
  const int error =
      ::posix_spawn(&pid, argv[0], &actions, &attributes, argv.data(), options.environment);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return std::unexpected(error);
  return pid;
}

pid_t fork_child() {
  const pid_t parent = ::getpid();
  const auto inherited_disposition = std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = ::fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child > 0) return child;
  std::signal(SIGCHLD, inherited_disposition);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);  // the parent died before the prctl()
  return 0;
}

int wait_for_process(pid_t child) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)) == child) return status;
  throw std::system_error(errno, std::generic_category(), "cannot wait for a process");
}

void raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace rollcall
