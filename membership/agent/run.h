#pragma once

#include "membership/services/config.h"

namespace rollcall::agent {

// Runs an agent on this thread until it leaves, on SIGTERM, SIGINT or `leave`. Returns the exit
// status: 0 after leaving, 2 for an unusable key file, 1 for another startup failure or a name
// conflict. Logs to standard error; a failure is one line with the cause and the fix. The caller
// must exit the process afterwards.
int run_agent(const Config& config);

}  // namespace rollcall::agent
