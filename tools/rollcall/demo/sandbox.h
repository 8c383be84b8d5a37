#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include "transport/os/descriptor.h"

namespace rollcall::cli {

// A temporary directory and its `rollcall` processes. The destructor kills them and removes it.
class DemoSandbox {
 public:
  DemoSandbox();
  ~DemoSandbox();
  DemoSandbox(const DemoSandbox&) = delete;
  DemoSandbox& operator=(const DemoSandbox&) = delete;

  [[nodiscard]] std::string get_path(const std::string& name) const { return directory_ / name; }

  // Runs this executable with no inherited variables and its output redirected to the log. The
  // process is killed by the destructor, or when its parent dies.
  pid_t spawn_process(std::vector<std::string> arguments);

  // The last line that any process wrote.
  [[nodiscard]] std::string read_last_log_line() const;

  // Readable on a termination signal, such as SIGINT. The signal is delivered after cleanup.
  [[nodiscard]] int get_signal_fd() const { return signal_fd_.get(); }

 private:
  std::filesystem::path directory_;
  std::vector<pid_t> children_;
  sigset_t original_mask_{};
  Descriptor signal_fd_;
};

}  // namespace rollcall::cli
