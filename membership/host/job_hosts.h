#pragma once

#include <optional>
#include <vector>

#include "codec/hostlist/host.h"
#include "membership/host/job.h"

namespace rollcall::job {

// Returns the hosts of this process's `job`, or nullopt if it may have several and this host does
// not have their list. Throws std::invalid_argument, which names the variable.
std::optional<std::vector<hostlist::Host>> read_job_hosts(const Job& job);

// Returns the largest task count of `job` on one node, or nullopt if it is unknown on this host.
std::optional<unsigned> read_job_task_count(const Job& job);

}  // namespace rollcall::job
