#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "codec/local/worker_requests.h"
#include "membership/host/environment.h"
#include "transport/os/environment.h"

// Derives a worker's default group and rank from its wrapper or its launcher.
namespace rollcall::client {

// Set by `rollcall run` to identify the worker that its child takes over.
inline constexpr const char* kWrapperVariable = "ROLLCALL_WORKER";

struct Placement {
  std::string group;
  std::optional<Rank> rank;
  std::uint32_t size = 0;

  bool operator==(const Placement&) const = default;
};

enum class RankMode : std::uint8_t { kInherit, kNoRank };

// Fills unset fields of `request` from an ancestor wrapper, or else the launcher. With kNoRank, it
// ignores the launcher, and a wrapper that has a rank. Throws Error.
void apply_environment_defaults(local::RegisterWorker& request, RankMode mode = RankMode::kInherit,
                                const job::Environment& environment = get_env);

// The value of kWrapperVariable for the child process of the wrapper of `worker`.
std::string encode_worker_env(const local::Registered& worker,
                              const job::Environment& environment = get_env);

// The worker's instance in such a value. Empty if `value` is empty or malformed.
std::optional<std::uint64_t> parse_worker_instance(std::string_view value);

}  // namespace rollcall::client
