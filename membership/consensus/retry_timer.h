#pragma once

#include <algorithm>

#include "codec/base/time.h"

namespace rollcall::consensus {

// A deadline whose delay doubles each time that it is armed, until it is reset.
class RetryTimer {
 public:
  RetryTimer(Duration initial_delay, Duration max_delay)
      : initial_delay_(initial_delay), max_delay_(max_delay), delay_(initial_delay) {}

  [[nodiscard]] Instant get_deadline() const { return deadline_; }
  [[nodiscard]] bool is_armed() const { return deadline_ != kNever; }
  [[nodiscard]] bool is_due(Instant now) const { return now >= deadline_; }

  void arm(Instant now) {
    deadline_ = now + delay_;
    delay_ = std::min(2 * delay_, max_delay_);
  }
  // Restores the initial delay.
  void reset(Instant deadline = kNever) {
    deadline_ = deadline;
    delay_ = initial_delay_;
  }

 private:
  Duration initial_delay_;
  Duration max_delay_;
  Duration delay_;
  Instant deadline_ = kNever;
};

}  // namespace rollcall::consensus
