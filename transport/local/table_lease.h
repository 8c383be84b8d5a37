#pragma once

#include <cstdint>
#include <ctime>

#include "codec/table/layout.h"

namespace rollcall::table {

// The coarse clock can be read without a system call, whatever the clock source.
inline std::int64_t read_lease_clock_ns() {
  timespec now;  // NOLINT(*-member-init)
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// Whether the agent's loop ran within kLeaseNs. A lease from another time namespace is invalid.
inline bool is_lease_valid(const Table& table) {
  const std::int64_t end = table.lease_end_ns.load(std::memory_order_acquire);
  return std::uint64_t(end - read_lease_clock_ns()) <= std::uint64_t{kLeaseNs};
}

// Whether the entries are up to date.
inline bool is_current(const Table& table) {
  return is_lease_valid(table) && !table.isolated.load(std::memory_order_acquire);
}

}  // namespace rollcall::table
