#include "tools/rollcall/demo/sandbox.h"

#include <fcntl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "transport/os/process.h"
#include "transport/os/signal_mask.h"

namespace rollcall::cli {

DemoSandbox::DemoSandbox() {
  // Not TMPDIR, which under a scheduler may be on a file system without Unix socket support.
  std::string directory = "/tmp/rollcall-demo-XXXXXX";
  if (::mkdtemp(directory.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot create a directory in /tmp");
  }
  directory_ = directory;
  const sigset_t termination_signals = make_signal_set({SIGHUP, SIGINT, SIGPIPE, SIGTERM});
  original_mask_ = block_signals(termination_signals);
  signal_fd_.reset(::signalfd(-1, &termination_signals, SFD_CLOEXEC));
}

DemoSandbox::~DemoSandbox() {
  for (const pid_t child : children_) ::kill(child, SIGKILL);
  for (const pid_t child : children_) ::waitpid(child, nullptr, 0);
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
  ::sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
}

pid_t DemoSandbox::spawn_process(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe"));
  const std::vector<std::string> environment{"XDG_STATE_HOME=" + get_path("state")};
  const Descriptor log(
      ::open(get_path("log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));

  if (const pid_t child = fork_child()) return children_.emplace_back(child);
  ::setsid();  // detach from the controlling terminal
  ::sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
  ::dup2(log.get(), STDOUT_FILENO);
  ::dup2(log.get(), STDERR_FILENO);
  ::execve(arguments[0].c_str(), make_argv(arguments).data(), make_argv(environment).data());
  ::_exit(EXIT_FAILURE);
}

std::string DemoSandbox::read_last_log_line() const {
  std::ifstream log(get_path("log"));
  std::string last_line;
  for (std::string line; std::getline(log, line);) last_line = line;
  return last_line;
}

}  // namespace rollcall::cli
