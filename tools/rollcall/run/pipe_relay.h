#pragma once

#include <sys/types.h>

#include <string>

#include "transport/os/descriptor.h"

namespace rollcall::run {

// Replaces this process's standard error, a pipe, by another that a child process relays. The child
// has its own session and runs until the last writer closes, so it outlives a SIGKILL of `run`.
class PipeRelay {
 public:
  // Call it while this process has one thread. Changes nothing if it lacks a descriptor or cannot
  // fork. The relay keeps the last `max_tail_bytes`.
  PipeRelay(bool includes_stdout, std::size_t max_tail_bytes);
  // Restores this process's descriptors, and waits until the output so far is relayed, or until
  // the reader has stalled.
  ~PipeRelay();
  PipeRelay(const PipeRelay&) = delete;
  PipeRelay& operator=(const PipeRelay&) = delete;

  // The end of what was written since the previous call. Empty if the relay does not respond.
  std::string take_tail();

 private:
  std::size_t max_tail_bytes_;
  pid_t pid_ = -1;
  Descriptor channel_;
  Descriptor original_stderr_;
  Descriptor original_stdout_;  // if it was replaced
  char request_id_ = 0;
};

}  // namespace rollcall::run
