#include "transport/os/acceptor.h"

#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <utility>

namespace rollcall::transport {
namespace {

constexpr int kMaxAcceptsPerIteration = 16;
constexpr Duration kRetryDelay = std::chrono::milliseconds(50);

}  // namespace

Acceptor::Acceptor(EventLoop& loop, Descriptor listener, std::function<void(Descriptor)> on_accept)
    : on_accept_(std::move(on_accept)),
      watcher_(loop, std::move(listener), [this] { accept_connections(); }),
      resume_timer_(loop, [this] { watcher_.resume_reading(); }) {}

void Acceptor::accept_connections() {
  for (int i = 0; i < kMaxAcceptsPerIteration; ++i) {
    Descriptor socket(::accept4(get_descriptor(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket) {
      on_accept_(std::move(socket));
    } else if (errno == EAGAIN) {
      return;
    } else if (errno != ECONNABORTED) {
      ++error_count_;
      watcher_.pause_reading();
      return resume_timer_.schedule_after(kRetryDelay);
    }
  }
}

}  // namespace rollcall::transport
