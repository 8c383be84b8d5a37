#pragma once

#include <cstdint>

#include "transport/psm2/channel.h"

namespace rollcall::psm2 {

// The helper's connection to its agent, through inherited descriptors. The state is global, since
// signal handlers use it.

// Maps the channel, and arranges for this process to exit when the agent does. Throws
// std::runtime_error.
Channel& attach_to_agent();

// Notifies the agent that endpoint `id` is open.
void publish_endpoint_id(Channel& channel, std::uint64_t id);
void wake_agent();

// Discards the agent's wakeups without blocking. Returns false if it has disconnected.
bool read_agent_wakeups();

// Removes this process's segment and exits with `status`.
[[noreturn]] void exit_helper(int status);

}  // namespace rollcall::psm2
