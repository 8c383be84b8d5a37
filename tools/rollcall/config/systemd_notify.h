#pragma once

#include "membership/services/config.h"

namespace rollcall::config {

// Under systemd, makes the agent report its readiness and ping the watchdog, as sd_notify(3)
// describes. Implements the protocol directly, to avoid a dependency on libsystemd.
void enable_systemd_notify(agent::Config& config);

}  // namespace rollcall::config
