#pragma once

#include "codec/base/time.h"

namespace rollcall::client {

// A process whose main thread called pthread_exit() exits with its last thread. While this object
// exists, the calling thread does not count as such a thread.
class ScopedLibraryThread {
 public:
  ScopedLibraryThread();
  ~ScopedLibraryThread();
  ScopedLibraryThread(const ScopedLibraryThread&) = delete;
  ScopedLibraryThread& operator=(const ScopedLibraryThread&) = delete;
};

// Starts exit(0) if only library threads remain. Returns the time by which to call it again.
Instant exit_if_program_ended() noexcept;

}  // namespace rollcall::client
