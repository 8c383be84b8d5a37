#pragma once

#include <cstddef>
#include <cstdint>

namespace rollcall::agreement {

inline constexpr std::size_t kMaxVoterCount = 63;

// In the cluster. At the limit, a new group replaces one that has no live worker.
inline constexpr std::size_t kMaxGroupCount = 4096;
inline constexpr std::size_t kMaxGroupNameBytes = 128;
inline constexpr std::uint32_t kMaxGroupSize = 400'000;
// Members, spares and excluded workers of all groups.
inline constexpr std::size_t kMaxParticipantCount = 500'000;

// Locks that have a holder or a waiter, in the cluster.
inline constexpr std::size_t kMaxLockCount = 4096;
inline constexpr std::size_t kMaxLockNameBytes = 128;
// Holders and waiters of all locks, in the cluster and on one node.
inline constexpr std::size_t kMaxClaimCount = 65'536;
inline constexpr std::size_t kMaxNodeClaimCount = 4096;

// Unanswered requests and epoch watches at one agent.
inline constexpr std::size_t kMaxPendingRequestCount = 16'384;

// An epoch number or a fencing token is generation * 2^37 + counter. The first 65,536 generations
// stay below 2^53, which a JSON number holds exactly.
inline constexpr unsigned kCounterBits = 37;

}  // namespace rollcall::agreement
