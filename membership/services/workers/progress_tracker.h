#pragma once

#include <cstdint>

#include "codec/base/time.h"

namespace rollcall::workers {

// What a worker has published, as table::WorkerSharedState holds it.
struct StepSample {
  std::uint64_t step = 0;
  std::uint32_t wait_sequence = 0;

  [[nodiscard]] bool is_waiting() const { return wait_sequence % 2 != 0; }
  bool operator==(const StepSample&) const = default;
};

struct ProgressSample {
  Duration promise{};  // zero is none
  bool has_progressed = false;
  StepSample steps;
};

// Decides whether one worker has broken its promise. For a waiting worker that takes a review of
// its group: the promise runs from the last time at which a rank may have been behind it.
class ProgressTracker {
 public:
  enum class Verdict : std::uint8_t { kProgressed, kPending, kNeedsReview, kHung };

  // `elapsed` is the time that the agent has run since the previous sample.
  Verdict add_sample(const ProgressSample& sample, Duration elapsed, Instant now);
  // For a reading between two samples.
  void record_steps(StepSample steps, Instant now);

  // The two results of a review. Here a rank is behind the worker, or may be.
  void extend_wait();
  // Here none is. The ages are the times since a rank reached the worker's position, and since one
  // ended.
  void review_wait(Duration arrival_age, Duration exit_age);

  [[nodiscard]] StepSample get_steps() const { return steps_; }
  [[nodiscard]] Instant get_arrival_time() const { return arrived_at_; }
  // The worker has changed its step at least twice since this time.
  [[nodiscard]] Instant get_previous_step_time() const { return previous_step_at_; }

 private:
  // Reset by any progress.
  struct Stall {
    Duration duration{};
    bool was_extended = false;
    bool was_extended_by_exit = false;
    bool is_confirmed = false;  // a review found no cause for the wait
  };

  StepSample steps_;
  Duration promise_{};
  Stall stall_;
  Instant arrived_at_ = kDistantPast;
  Instant step_at_ = kDistantPast;
  Instant previous_step_at_ = kDistantPast;
};

}  // namespace rollcall::workers
