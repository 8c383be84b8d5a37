#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "codec/table/worker_shared_state.h"
#include "codec/workers/record.h"
#include "transport/os/descriptor.h"

namespace rollcall::workers {

// Maps a library worker's shared state, and waits on its robust futex in a small thread: a futex
// has no descriptor that the event loop could poll.
class ExitFutex {
 public:
  // Null if `page` is not a WorkerSharedState. The thread signals `event_fd` on each state change.
  // If the thread cannot start, has_owner_died() stays false.
  static std::unique_ptr<ExitFutex> start_monitoring(const Descriptor& page, std::uint32_t pid,
                                                     std::shared_ptr<const Descriptor> event_fd);
  ~ExitFutex();
  ExitFutex(const ExitFutex&) = delete;
  ExitFutex& operator=(const ExitFutex&) = delete;

  [[nodiscard]] table::WorkerSharedState& get_shared_state() const;
  [[nodiscard]] bool has_owner_died() const;
  // Unknown until the process is confirmed to be exiting and its status is available.
  [[nodiscard]] ExitStatus get_exit_status() const;
  // The status passed to exit(). The process may still have crashed in an exit handler.
  [[nodiscard]] ExitStatus get_reported_status() const;

 private:
  struct ThreadState;
  explicit ExitFutex(std::shared_ptr<ThreadState> state) : state_(std::move(state)) {}

  std::shared_ptr<ThreadState> state_;
};

}  // namespace rollcall::workers
