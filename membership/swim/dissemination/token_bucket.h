#pragma once

#include <algorithm>

#include "membership/swim/protocol_config.h"

namespace rollcall::swim {

// A rate limiter that allows `burst` tokens at once, then one per `period`.
class TokenBucket {
 public:
  constexpr TokenBucket(int burst, Duration period)
      : burst_window_((burst - 1) * period), period_(period) {}
  explicit constexpr TokenBucket(RateLimit limit) : TokenBucket(limit.burst, limit.period) {}

  [[nodiscard]] Instant get_available_at() const { return available_at_; }

  bool try_acquire(Instant now, int token_count = 1) {
    if (now < available_at_) return false;
    available_at_ = std::max(available_at_, now - burst_window_) + token_count * period_;
    return true;
  }

 private:
  Duration burst_window_;
  Duration period_;
  Instant available_at_ = kDistantPast;
};

}  // namespace rollcall::swim
