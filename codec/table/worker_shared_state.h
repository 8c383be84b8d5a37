#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

namespace rollcall::table {

inline constexpr std::uint32_t kMinPromiseMs = 10;

// The page that a worker shares with its agent. The agent treats its contents as untrusted.
struct WorkerSharedState {
  // A robust mutex, held by the library's thread. The kernel marks it when process exit begins, but
  // signals a pidfd only after freeing the memory, which takes 80 ms per gigabyte.
  pthread_mutex_t exit_mutex;

  std::atomic<std::uint32_t> promise_ms;   // zero: none
  std::atomic<std::uint32_t> exit_status;  // kExiting and the status, once exit() was called

  // The worker sets it and the agent clears it.
  alignas(64) std::atomic<std::uint32_t> has_progressed;
  // Incremented when a wait begins or ends, so it is odd during one.
  std::atomic<std::uint32_t> wait_sequence;
  std::atomic<std::uint64_t> step;

  static constexpr std::uint32_t kExiting = 0x100;

  // Loads before it stores: read-only access to a cache line causes no contention.
  void mark_progress() {
    if (has_progressed.load(std::memory_order_relaxed) == 0)
      has_progressed.store(1, std::memory_order_relaxed);
  }
  void set_step(std::uint64_t new_step) {
    step.store(new_step, std::memory_order_relaxed);
    mark_progress();
  }
  // A repeated value is no progress, so that a polling loop does not hide a deadlock.
  void set_waiting(bool is_waiting) {
    const std::uint32_t sequence = wait_sequence.load(std::memory_order_relaxed);
    if ((sequence % 2 != 0) == is_waiting) return;
    mark_progress();  // first, so that the agent never sees a wait end without it
    wait_sequence.store(sequence + 1, std::memory_order_release);
  }
};
// Released libraries and agents accept only this size.
static_assert(sizeof(WorkerSharedState) == 128);

}  // namespace rollcall::table
