#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "tools/rollcall/run/pipe_relay.h"

namespace rollcall::client {
class Session;
}
namespace rollcall::local {
struct Member;
}

namespace rollcall::run {

// Keeps the last lines of the standard error that this process's children inherit, where they
// cannot notice:
//
// - A regular file stays as it is, and is read back.
// - A pipe is replaced by another, which a PipeRelay forwards. If standard output is the same pipe,
// it
//   is replaced too, which preserves the order of the two.
// - Anything else, such as a terminal or a socket, stays as it is, and has no tail.
class StderrTail {
 public:
  // Construct it before any thread or other child, and before become_subreaper().
  StderrTail();

  // The last whole lines written since the previous call, within local::kMaxStderrBytes.
  std::string take_lines();
  // Sends take_lines() to the agent, for the journal, if the agent is this user's.
  void report_lines(client::Session& session, const local::Member& worker) noexcept;

 private:
  std::string read_file_tail();

  off_t file_offset_ = -1;  // where the next tail starts at the earliest, if it is a regular file
  std::optional<PipeRelay> relay_;
};

}  // namespace rollcall::run
