#pragma once

#include <optional>
#include <string>
#include <vector>

#include "membership/host/job.h"
#include "membership/services/config.h"
#include "tools/rollcall/config/agent_options.h"

namespace rollcall::config {

// AgentOptions with every unset value defaulted from the job and the host.
struct ResolvedConfig {
  agent::Config config;
  bool supervise = false;
  std::string job;                 // its id, or empty
  std::vector<std::string> peers;  // the seeds, as they were written
};

// Throws std::invalid_argument.
ResolvedConfig resolve_config(const AgentOptions& options, const std::optional<job::Job>& job);

}  // namespace rollcall::config
