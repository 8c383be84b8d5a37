#pragma once

#include <sys/types.h>

#include <thread>

#include "membership/client/core/session.h"

namespace rollcall::run {

// Starts a thread that ends the session's worker as soon as the child `pid` begins to exit with a
// failure. That is before the kernel frees its memory, which takes 80 ms a gigabyte, and so before
// its peers see its sockets close. The thread ends with the child, which must not be reaped
// earlier.
std::jthread start_early_reporter(pid_t pid, client::Session& session);

}  // namespace rollcall::run
