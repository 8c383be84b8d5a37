#pragma once

#include <algorithm>

#include "codec/base/time.h"

namespace rollcall {

// An exponential backoff schedule: each delay is `factor` times the previous one.
struct Backoff {
  Duration initial;
  Duration maximum;
  double factor = 2;

  // Returns min(initial * factor^failure_count, maximum).
  [[nodiscard]] constexpr Duration get_delay(int failure_count) const {
    Duration delay = initial;
    for (; failure_count > 0 && delay < maximum; --failure_count) delay = scale(delay, factor);
    return std::min(delay, maximum);
  }

  // The same growth, for a caller that knows the time since its last success instead of a count.
  [[nodiscard]] constexpr Duration get_delay_after(Duration elapsed) const {
    return std::clamp(scale(elapsed, factor - 1), initial, maximum);
  }

 private:
  static constexpr Duration scale(Duration duration, double multiplier) {
    return std::chrono::duration_cast<Duration>(duration * multiplier);
  }
};

}  // namespace rollcall
