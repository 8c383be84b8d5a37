#include "membership/services/workers/progress_tracker.h"

#include <algorithm>
#include <utility>

namespace rollcall::workers {

void ProgressTracker::record_steps(StepSample steps, Instant now) {
  if (steps == steps_) return;
  if (steps.step != steps_.step) previous_step_at_ = std::exchange(step_at_, now);
  steps_ = steps;
  arrived_at_ = now;
}

ProgressTracker::Verdict ProgressTracker::add_sample(const ProgressSample& sample, Duration elapsed,
                                                     Instant now) {
  record_steps(sample.steps, now);
  promise_ = sample.promise;
  if (sample.has_progressed || promise_ == Duration{}) {
    stall_ = {};
    return Verdict::kProgressed;
  }
  stall_.duration += elapsed;
  if (stall_.duration <= promise_) return Verdict::kPending;
  return !steps_.is_waiting() || stall_.is_confirmed ? Verdict::kHung : Verdict::kNeedsReview;
}

void ProgressTracker::extend_wait() { stall_ = {.was_extended = true}; }

void ProgressTracker::review_wait(Duration arrival_age, Duration exit_age) {
  Duration cause_age = arrival_age;
  // Only once, or the kill of each hung worker would postpone the verdict on the next.
  if (exit_age < stall_.duration && !std::exchange(stall_.was_extended_by_exit, true))
    cause_age = std::min(cause_age, exit_age);
  // The rank that was behind has passed this worker at an unknown time since the last review.
  if (std::exchange(stall_.was_extended, false) && cause_age >= stall_.duration) cause_age = {};
  stall_.duration = std::min(stall_.duration, cause_age);
  stall_.is_confirmed = stall_.duration > promise_;
}

}  // namespace rollcall::workers
