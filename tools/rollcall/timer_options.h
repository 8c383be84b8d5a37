#pragma once

#include <array>
#include <chrono>
#include <stdexcept>
#include <string>

#include "codec/base/node_record.h"
#include "codec/text/duration.h"
#include "codec/text/escape.h"

namespace rollcall::cli {

// An option that the agent and the simulator share.
struct TimerOption {
  const char* flag;
  std::chrono::milliseconds Timers::* field;
  std::chrono::milliseconds max_value;
  const char* help;

  // Throws std::invalid_argument.
  void parse_into(Timers& timers, const std::string& text) const {
    const Duration duration = parse_duration(text);
    const auto duration_ms = std::chrono::duration_cast<std::chrono::milliseconds>(duration);
    if (duration_ms != duration || duration_ms.count() < 1 || duration_ms > max_value) {
      throw std::invalid_argument(quote_text(text) +
                                  " is invalid; give whole milliseconds from 1ms to " +
                                  format_duration(max_value));
    }
    timers.*field = duration_ms;
  }
};

inline constexpr std::array<TimerOption, 3> kTimerOptions{{
    {"--probe-interval", &Timers::probe_interval, std::chrono::minutes(1),
     "Interval between heartbeats"},
    {"--fail-after", &Timers::fail_after, std::chrono::hours(24),
     "Failure timeout: a shorter outage never fails this node"},
    {"--stall-after", &Timers::stall_after, std::chrono::hours(24),
     "Timeout for an agent that stops responding while its host's kernel responds"},
}};

}  // namespace rollcall::cli
