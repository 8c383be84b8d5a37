#pragma once

#include <algorithm>
#include <utility>

#include "codec/base/time.h"

namespace rollcall {

// Measures how much later than expected its owner runs, as after SIGSTOP or CPU starvation.
class PauseDetector {
 public:
  // A delay of up to `tolerance` is scheduler jitter. `start` counts as the first run.
  explicit PauseDetector(Duration tolerance, Instant start = {})
      : tolerance_(tolerance), last_run_at_(start) {}

  // Records a run at `now`. Returns the time since `due_at` or since the previous run, whichever is
  // later, if that exceeds the tolerance, and otherwise zero.
  Duration measure_pause(Instant now, Instant due_at = kDistantPast) {
    const Instant expected_at = std::max(due_at, std::exchange(last_run_at_, now));
    return now - tolerance_ > expected_at ? now - expected_at : Duration{};
  }

  [[nodiscard]] Instant get_last_run_time() const { return last_run_at_; }

 private:
  Duration tolerance_;
  Instant last_run_at_;
};

}  // namespace rollcall
