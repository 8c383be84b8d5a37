#pragma once

#include <chrono>
#include <ctime>

namespace rollcall {

// CLOCK_BOOTTIME, which keeps counting while the host is suspended.
inline std::chrono::nanoseconds read_boot_clock() {
  timespec now;  // NOLINT(*-member-init)
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace rollcall
