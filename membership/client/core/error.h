#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "codec/local/response.h"

namespace rollcall::client {

// A connection failure, or an error response from the agent. what() is one line with the cause and
// the fix.
class Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    kNoAgent,    // no agent is reachable; the message has the socket path
    kAgentLost,  // the agent closed the connection
    kTimedOut,   // connected, but no response before the timeout
    kRefused,    // see get_code()
  };

  Error(Kind kind, const std::string& text) : std::runtime_error(text), kind_(kind) {}
  explicit Error(const local::Refused& refused)
      : std::runtime_error(refused.text), code_(refused.code) {}

  [[nodiscard]] Kind get_kind() const { return kind_; }
  [[nodiscard]] local::ErrorCode get_code() const { return code_; }

 private:
  Kind kind_ = Kind::kRefused;
  local::ErrorCode code_ = local::ErrorCode::kFailed;
};

inline Error make_stall_error(const std::string& path) {
  return {Error::Kind::kTimedOut,
          "the agent at " + path + " does not respond; check if it is stopped or overloaded"};
}

inline Error make_disconnect_error(const std::string& path) {
  return {Error::Kind::kNoAgent,
          "the agent at " + path + " has disconnected; retry after it restarts"};
}

}  // namespace rollcall::client
