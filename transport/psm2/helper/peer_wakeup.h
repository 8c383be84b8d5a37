#pragma once

#include <cstdint>
#include <ctime>

#include "transport/os/descriptor.h"

namespace rollcall::psm2 {

// The shared-memory device has no interrupt, so a sender wakes the receiving helper with a signal.
// A signal crosses network namespaces, never blocks, leaves no file behind, and the kernel accepts
// it only from the same user or root. Each `id` is a shared-memory endpoint id.

// Returns a descriptor that is readable after a wakeup. Throws std::runtime_error.
Descriptor open_wakeup_descriptor();
void clear_wakeup(int descriptor);

// False if the pid in `id` is not a helper here, as when it belongs to another PID namespace.
bool can_wake_peer(std::uint64_t id);
void wake_peer(std::uint64_t id);

// Wakes `id` periodically during its lifetime. psm2_ep_connect both queues a request and waits for
// the reply, so a single wakeup before the call would be too early.
class RepeatedWakeup {
 public:
  // Throws std::runtime_error.
  explicit RepeatedWakeup(std::uint64_t id);
  ~RepeatedWakeup() { ::timer_delete(timer_); }
  RepeatedWakeup(const RepeatedWakeup&) = delete;
  RepeatedWakeup& operator=(const RepeatedWakeup&) = delete;

 private:
  timer_t timer_{};
};

}  // namespace rollcall::psm2
