#pragma once

#include <cstdint>
#include <functional>

#include "transport/os/descriptor.h"
#include "transport/os/event_loop.h"

namespace rollcall::transport {

inline constexpr int kListenBacklog = 4096;

// Accepts connections from a listening socket. On descriptor exhaustion it pauses for kRetryDelay,
// so connections stay in the kernel's backlog and the loop does not spin.
class Acceptor {
 public:
  Acceptor(EventLoop& loop, Descriptor listener, std::function<void(Descriptor socket)> on_accept);

  [[nodiscard]] int get_descriptor() const { return watcher_.get_descriptor(); }
  [[nodiscard]] std::uint64_t get_error_count() const { return error_count_; }

 private:
  void accept_connections();

  std::function<void(Descriptor)> on_accept_;
  DescriptorWatcher watcher_;
  Timer resume_timer_;
  std::uint64_t error_count_ = 0;
};

}  // namespace rollcall::transport
