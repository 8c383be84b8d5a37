#pragma once

#include <string>
#include <string_view>

#include "codec/base/time.h"

namespace rollcall {

// Parses durations such as `250ms`, `1.5s` and `1m30s`, up to a year. Units: ns, us, ms, s, m (or
// min), h and d. Throws std::invalid_argument, whose message has the cause and the fix.
Duration parse_duration(std::string_view text);

// Exact, in the largest unit that divides it: `250ms`, `90s`. Round-trips through parse_duration.
std::string format_duration(Duration duration);

// Human-readable, to about three digits: `84us`, `1.25ms`, `12.5s`, `3m20s`, `2d4h`.
std::string format_rounded_duration(Duration duration);

}  // namespace rollcall
