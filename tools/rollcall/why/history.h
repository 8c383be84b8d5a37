#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "codec/journal/records.h"

// One job's journal, merged from the files of all its writers. Times are microseconds on the
// cluster clock.
namespace rollcall::why {

inline constexpr std::uint32_t kNoHost = std::numeric_limits<std::uint32_t>::max();
inline constexpr std::int64_t kNoTime = std::numeric_limits<std::int64_t>::max();

// How a member failed. Failures with equal causes are shown as one group.
struct Cause {
  local::Kind kind{};
  Reason reason{};
  workers::ExitStatus exit_status;

  [[nodiscard]] std::uint32_t get_key() const {
    return unsigned(kind) << 24 | unsigned(reason) << 16 | unsigned(exit_status.kind) << 8 |
           exit_status.number;
  }
};

// Compact, since a journal may have millions. Its strings are in the History.
struct Failure {
  std::int64_t time_us = 0;
  std::uint64_t instance = 0;
  std::uint64_t epid = 0;
  std::uint32_t uncertainty_us = 0;
  std::uint32_t name_offset = 0;
  std::uint32_t host = kNoHost;  // none for a rank that never started
  std::uint32_t profile = 0;
  std::uint32_t pid = 0;
  std::uint32_t rank_plus_one = 0;
  std::uint32_t minority_writer = kNoHost;  // set if only minorities have this verdict
  std::uint16_t name_size = 0;
  Cause cause;
  bool is_duplicate = false;  // only while the History is built

  [[nodiscard]] std::int64_t get_earliest_time() const { return time_us - uncertainty_us; }
  [[nodiscard]] std::int64_t get_latest_time() const { return time_us + uncertainty_us; }
};

// What many failures have in common.
struct Profile {
  std::string group;
  std::string tags;
  std::string detail;
  std::string address;
};

struct Host {
  std::string name;
  std::int64_t joined_us = kNoTime;  // the first time
  std::int64_t left_us = kNoTime;    // of its latest instance
  std::uint64_t latest_generation = 0;
  bool is_writer = false;
};

struct History {
  [[nodiscard]] std::string_view get_name(const Failure& failure) const {
    return std::string_view(names).substr(failure.name_offset, failure.name_size);
  }
  [[nodiscard]] const std::string& get_group(const Failure& failure) const {
    return profiles[failure.profile].group;
  }
  // The member as its `failed` event had it.
  [[nodiscard]] local::Member make_member(const Failure& failure) const;
  // Empty if none was kept.
  [[nodiscard]] std::string_view get_stderr(const Failure& failure) const;
  [[nodiscard]] std::optional<std::int64_t> find_recovery_time(const Failure& failure) const;
  [[nodiscard]] local::WallTime to_wall_time(std::int64_t time_us) const {
    return local::WallTime(std::chrono::microseconds(time_us + wall_offset_us));
  }

  std::string cluster;
  std::int64_t start_us = kNoTime;
  std::int64_t end_us = 0;
  // One writer's, near the first failure, so that no host's wall clock affects the order.
  std::int64_t wall_offset_us = 0;
  bool is_complete = true;  // no queue overflowed, and no file was rotated away or damaged

  std::vector<Failure> failures;             // in time order
  std::vector<journal::EpochRecord> epochs;  // in time order
  std::vector<Host> hosts;
  std::deque<Profile> profiles;
  std::string names;
  std::unordered_map<std::uint64_t, std::string> stderr_texts;     // by handle
  std::vector<std::pair<std::uint64_t, std::int64_t>> recoveries;  // handle and time, sorted
};

}  // namespace rollcall::why
