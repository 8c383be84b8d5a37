#pragma once

#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include "transport/os/signal_mask.h"

namespace rollcall::transport {

// Runs a blocking `task` on a detached thread with all signals blocked. Returns false if the thread
// cannot be created.
bool start_detached_thread(auto task) try {
  const ScopedSignalBlock signal_block;
  std::thread(std::move(task)).detach();
  return true;
} catch (const std::system_error&) {
  return false;
}

}  // namespace rollcall::transport
