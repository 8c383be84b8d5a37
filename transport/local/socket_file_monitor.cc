#include "transport/local/socket_file_monitor.h"

#include <sys/eventfd.h>

#include <condition_variable>
#include <utility>

#include "transport/os/setup_error.h"
#include "transport/os/signal_mask.h"

namespace rollcall::transport {
namespace {

Descriptor create_event_fd() {
  if (Descriptor event_fd{::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)}) return event_fd;
  throw SetupError("create an eventfd for the socket file", errno, "raise 'ulimit -n'");
}

}  // namespace

SocketFileMonitor::SocketFileMonitor(EventLoop& loop, SocketFile& file,
                                     std::function<void(Result)> on_result)
    : file_(file),
      on_result_(std::move(on_result)),
      event_fd_(loop, create_event_fd(), [this] { deliver_result(); }) {
  try {
    const ScopedSignalBlock signal_block;
    thread_ =
        std::jthread([this, event_fd = event_fd_.get_descriptor()](
                         const std::stop_token& stop_token) { run_checks(stop_token, event_fd); });
  } catch (const std::system_error&) {
    result_ =
        std::unexpected("cannot start a thread to monitor the socket file; raise 'ulimit -u'");
    ::eventfd_write(event_fd_.get_descriptor(), 1);
  }
}

void SocketFileMonitor::run_checks(const std::stop_token& stop_token, int event_fd) {
  std::condition_variable_any timer;
  std::string last_error;
  std::unique_lock lock(mutex_);
  while (!timer.wait_for(lock, stop_token, kCheckInterval,
                         [&] { return stop_token.stop_requested(); })) {
    if (result_) continue;  // the loop has not collected it yet
    lock.unlock();
    std::optional<Result> result;
    try {
      if (Descriptor listener = file_.restore_files()) result = std::move(listener);
      last_error.clear();
    } catch (const SetupError& error) {
      if (std::exchange(last_error, error.what()) != error.what())
        result = std::unexpected(last_error);
    }
    lock.lock();
    result_ = std::move(result);
    if (result_) ::eventfd_write(event_fd, 1);
  }
}

void SocketFileMonitor::deliver_result() {
  eventfd_t event_count = 0;
  ::eventfd_read(event_fd_.get_descriptor(), &event_count);
  std::unique_lock lock(mutex_);
  std::optional<Result> result = std::exchange(result_, std::nullopt);
  lock.unlock();
  if (result) on_result_(std::move(*result));
}

}  // namespace rollcall::transport
