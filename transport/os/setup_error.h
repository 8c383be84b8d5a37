#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace rollcall::transport {

// Transport setup failed. what() is one line for the user: the cause and, if known, the fix. Never
// thrown once the transport is running.
class SetupError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;

  // Formats "cannot ACTION: STRERROR; FIX".
  SetupError(const std::string& action, int error, std::string_view fix = {})
      : std::runtime_error("cannot " + action + ": " + std::generic_category().message(error) +
                           (fix.empty() ? "" : "; ") + std::string(fix)) {}
};

}  // namespace rollcall::transport
