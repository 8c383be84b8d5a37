#pragma once

#include <chrono>

#include "codec/base/time.h"

namespace rollcall::psm2 {

// Runs libpsm2's retransmission timers, the shortest of which is 160 ms. Longer than the default
// heartbeat interval, so that it does not expire in an idle cluster.
inline constexpr Duration kBackstopInterval = std::chrono::milliseconds(150);
// Replaces kBackstopInterval while the adapter's descriptor does not work.
inline constexpr Duration kTimedPollInterval = std::chrono::milliseconds(20);

struct WaitResult {
  bool is_agent_ready = false;
  bool is_device_ready = false;
  Duration elapsed{};
};

// Blocks until either descriptor is readable, or for `timeout`. Ignores a negative descriptor. It
// cannot use epoll: hfi1 arms the receive interrupt only when poll() finds the queue empty.
WaitResult wait_for_descriptors(int agent_socket, int device, Duration timeout);

// Returns the descriptor of /dev/hfi1_N that libpsm2 holds, or -1.
int find_adapter_descriptor();

// Decides whether the helper can sleep on the adapter's descriptor. It detects two faults: the
// descriptor is readable with no packet, and it becomes readable without waking the helper.
class AdapterWaitPolicy {
 public:
  static constexpr int kMaxSpuriousWakeups = 64;
  static constexpr int kMaxMissedWakeups = 3;
  static constexpr Duration kRetryInterval = std::chrono::seconds(10);

  explicit AdapterWaitPolicy(int descriptor) : descriptor_(descriptor) {}

  // The arguments of the next wait_for_descriptors().
  [[nodiscard]] int get_descriptor(Instant now) const { return now < retry_at_ ? -1 : descriptor_; }
  [[nodiscard]] Duration get_timeout() const {
    return is_faulty() ? kTimedPollInterval : kBackstopInterval;
  }
  [[nodiscard]] bool is_faulty() const {
    return descriptor_ < 0 || never_blocks_ || missed_count_ >= kMaxMissedWakeups;
  }

  void record_wait(const WaitResult& result, Instant now);
  // Call when libpsm2 has processed a packet.
  void record_progress() { spurious_count_ = 0; }

 private:
  int descriptor_;
  int spurious_count_ = 0;  // consecutive
  int missed_count_ = 0;    // consecutive
  bool never_blocks_ = false;
  Instant retry_at_;
};

}  // namespace rollcall::psm2
