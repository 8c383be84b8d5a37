#pragma once

#include <chrono>

namespace rollcall {

using Duration = std::chrono::nanoseconds;

// A reading of a monotonic clock, real or simulated.
using Instant = std::chrono::steady_clock::time_point;

inline constexpr Instant kNever = Instant::max();
inline constexpr Instant kDistantPast = Instant::min();

}  // namespace rollcall
