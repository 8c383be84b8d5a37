#pragma once

#include <expected>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "transport/local/socket_file.h"
#include "transport/os/event_loop.h"

namespace rollcall::transport {

// Restores a SocketFile that a temporary-file cleaner removed. It checks on a thread of its own,
// because the path may be on a file server that blocks.
class SocketFileMonitor {
 public:
  static constexpr Duration kCheckInterval = std::chrono::milliseconds(750);

  // A new listener, or an error message. An error is reported once, and retried at each check.
  using Result = std::expected<Descriptor, std::string>;

  // No other thread may use `file` until the destructor returns. `on_result` runs on `loop`.
  // Throws SetupError.
  SocketFileMonitor(EventLoop& loop, SocketFile& file, std::function<void(Result)> on_result);

 private:
  void run_checks(const std::stop_token& stop_token, int event_fd);
  void deliver_result();

  SocketFile& file_;
  std::function<void(Result)> on_result_;
  std::mutex mutex_;
  std::optional<Result> result_;
  DescriptorWatcher event_fd_;
  std::jthread thread_;
};

}  // namespace rollcall::transport
