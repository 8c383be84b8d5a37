#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "transport/os/memory_mapping.h"

namespace rollcall::client {

// On exit(), stores the exit status in `shared_mapping`, and writes an exit record if no agent
// listens at `socket`. The agent may have no other source for the status: the process is not its
// child, and the parent may reap it first. Replaces any earlier hook for `instance`.
void register_exit_hook(std::shared_ptr<table::MemoryMapping> shared_mapping,
                        std::uint64_t instance, std::string socket);
void cancel_exit_hook(const table::MemoryMapping& shared_mapping);

}  // namespace rollcall::client
