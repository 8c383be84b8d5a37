#pragma once

#include <string>

#include "membership/services/status_snapshot.h"

namespace rollcall::agent {

// Prometheus text format, version 0.0.4. No label contains user-supplied text.
std::string format_metrics(const StatusSnapshot& snapshot);

}  // namespace rollcall::agent
