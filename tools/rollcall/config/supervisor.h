#pragma once

#include "membership/services/config.h"

namespace rollcall::config {

// Runs the agent in a child process, and restarts it whenever a signal kills it. Forwards SIGTERM
// and SIGINT, and returns the status of the first agent that exits normally. The child does not
// outlive this process. Call it while there is only one thread.
int supervise_agent(agent::Config config);

}  // namespace rollcall::config
