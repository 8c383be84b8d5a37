#pragma once

#include <cstdint>
#include <string_view>

namespace rollcall::agent {

// Each category has its own rate limit, so that a flood in one never suppresses another.
enum class LogCategory : std::uint8_t {
  kInfo,         // joins, leaves, tags
  kStateChange,  // suspicions, failures, recoveries
  kWarning,      // problems that an operator should fix
  kFatal,        // the reason for exiting
};

class Log {
 public:
  virtual ~Log() = default;

  // Never blocks. Control characters in `text` are escaped.
  virtual void write_line(LogCategory category, std::string_view text) = 0;
};

}  // namespace rollcall::agent
