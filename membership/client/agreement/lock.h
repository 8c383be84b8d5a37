#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

#include "membership/client/agreement/result_queue.h"
#include "transport/os/boot_clock.h"

namespace rollcall::client {

// One claim on a lock: first queued, then held, then ended. It survives an agent restart that is
// shorter than the remaining lease. `session` must outlive it.
class Lock {
 public:
  struct Options {
    std::string name;
    std::string owner;
    std::uint64_t claim_id = make_random_id();
    // The lock is then freed early only by release(), which states that no process acts under it.
    bool covers_process_tree = false;
    // Gets each expiry on CLOCK_BOOTTIME, the first before wait_for_grant() returns, and 0 if the
    // agent ends the claim. No call marks an expiry. Runs as a Session::ResultHandler does.
    std::function<void(std::int64_t expiry_ns)> on_lease;
  };

  // Queues the claim, and does not block. A `deadline` in the past fails if the lock has a holder.
  Lock(Session& session, Options options, Instant deadline);
  // Calls release(), unless the lock was granted with `covers_process_tree`.
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

  // Returns the fencing token. Throws Error at the deadline or for a refusal. Call it once.
  std::uint64_t wait_for_grant();

  // Wait-free in the common case. After the grant, false is final.
  [[nodiscard]] bool is_held() const noexcept {
    std::int64_t expiry_ns = expiry_ns_.load(std::memory_order_acquire);
    while (expiry_ns > kEnded) {
      if (read_boot_clock().count() < expiry_ns) return true;
      if (expiry_ns_.compare_exchange_weak(expiry_ns, kEnded)) break;
    }
    return false;
  }

  // Ends the claim. If no agent responds within a second, the lock passes on after its lease.
  void release() noexcept;

 private:
  static constexpr std::int64_t kEnded = 0;
  static constexpr std::int64_t kQueued = -1;

  Session::Stream make_stream();
  bool handle_result(const Session::Result& result);

  Session& session_;
  Options options_;
  Instant deadline_;
  ResultQueue<std::uint64_t> grant_;
  mutable std::atomic<std::int64_t> expiry_ns_ = kQueued;
  std::uint64_t token_ = 0;  // guarded by the session's mutex
  bool is_released_ = false;
  local::RequestId id_;  // last, since it starts the stream
};

}  // namespace rollcall::client
