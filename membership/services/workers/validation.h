#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>

#include "codec/base/time.h"
#include "codec/local/response.h"

// Worker limits and request validation.
namespace rollcall::workers {

inline constexpr std::size_t kMaxLiveOnNode = 2048;
inline constexpr std::size_t kMaxLiveInView = 400'000;
// One entry per member (live or not), rank, endpoint id and group. The table has spare capacity for
// workers that other nodes register concurrently.
inline constexpr std::size_t kMaxTableEntries = 1'350'000;
// Total over all groups of the unregistered ranks below the group's size or highest rank.
inline constexpr std::size_t kMaxMissingRanks = 1'000'000;
// Retention period of ended workers. Ranks of a live group are retained longer.
inline constexpr Duration kRetention = std::chrono::minutes(5);
// Above this count the oldest are evicted early, ranks of a live group last.
inline constexpr std::size_t kMaxEndedOnNode = 1024;

using OptionalError = std::optional<local::Refused>;

OptionalError validate_request(const local::RegisterWorker& request);
OptionalError validate_request(const local::EndWorker& request);

// Truncates and sanitizes `program` for use as the prefix of a worker name.
std::string make_name_prefix(std::string_view program);

}  // namespace rollcall::workers
