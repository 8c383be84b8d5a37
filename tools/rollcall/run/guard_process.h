#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/rollcall/run/guard_channel.h"

namespace rollcall::run {

// The body of the guard process (see LeaseGuard). Forks again and returns in that child, which
// becomes the program. In the guard it closes `program_descriptors`, and never returns.
void run_guard_process(GuardChannel& channel, const std::vector<int>& program_descriptors);

// Tells the agent at `socket` that nothing acts under the claim any more. If that fails, the lock
// passes on when its lease expires.
void release_claim(const std::string& socket, std::uint64_t claim_id) noexcept;

}  // namespace rollcall::run
