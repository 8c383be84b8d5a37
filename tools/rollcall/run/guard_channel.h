#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "transport/os/descriptor.h"

namespace rollcall::run {

struct GuardMessage {
  enum class Kind : std::uint8_t {
    // From `run` to the guard.
    kClaim,        // `value` is the claim id, and `text` the agent's socket
    kLease,        // `value` is the expiry on CLOCK_BOOTTIME in ns, or zero if the lease is lost
    kSignal,       // sends the signal `value` to the program
    kGroupSignal,  // sends it to the program's process group
    // From the guard to `run`.
    kForked,       // `value` is the program's pid
    kSetupFailed,  // `text` is the error
    kArmed,        // the first lease is enforced, so the program may start
    kEnded,        // the process tree is reaped; `text` is the cause, unless the program exited
  };
  Kind kind{};
  std::int64_t value = 0;
  std::string text;
};

// One end of the socket pair between `run` and its guard. No method blocks.
class GuardChannel {
 public:
  // Throws std::system_error.
  static std::pair<GuardChannel, GuardChannel> create_pair();

  [[nodiscard]] int get_descriptor() const { return socket_.get(); }
  // Whether receive_message() has reached the end of the stream.
  [[nodiscard]] bool is_closed() const { return is_closed_; }

  // Thread-safe. Drops the message if the peer has exited, or has stopped reading.
  void send_message(const GuardMessage& message) const;
  std::optional<GuardMessage> receive_message();

 private:
  Descriptor socket_;
  bool is_closed_ = false;
};

}  // namespace rollcall::run
