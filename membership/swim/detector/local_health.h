#pragma once

#include <algorithm>
#include <array>

#include "membership/swim/protocol_config.h"

namespace rollcall::swim {

// Derives reply timeouts from the measured round-trip time and Lifeguard's local health score.
class LocalHealth {
 public:
  void sample_round_trip(Duration round_trip) {
    samples_[sample_count_++ % samples_.size()] =
        std::clamp(round_trip, {}, kProtocol.max_round_trip);
    auto sorted = samples_;
    const std::size_t window_size = std::min(sample_count_, samples_.size());
    std::ranges::sort(sorted, std::greater{});
    upper_quartile_ = sorted[window_size / 4];
    lower_quartile_ = sorted[window_size - 1 - window_size / 4];
  }
  // Called when this node woke late or was suspected, which may indicate a local fault.
  void increment_score() { score_ = std::min(score_ + 1, kProtocol.max_health_score); }
  void decrement_score() { score_ = std::max(score_ - 1, 0); }

  [[nodiscard]] int get_score() const { return score_; }
  // The upper quartile of the recent samples.
  [[nodiscard]] Duration get_round_trip() const { return upper_quartile_; }
  [[nodiscard]] Duration get_jitter() const { return upper_quartile_ - lower_quartile_; }
  [[nodiscard]] Duration get_timeout(Duration minimum) const {
    return std::min(std::max(minimum, 2 * upper_quartile_) * (4 + score_) / 4,
                    kProtocol.max_round_trip);
  }

 private:
  // Quartiles of a small window track a latency change quickly and reject single outliers.
  std::array<Duration, 8> samples_{};
  std::size_t sample_count_ = 0;
  Duration lower_quartile_{};
  Duration upper_quartile_{};
  int score_ = 0;
};

}  // namespace rollcall::swim
