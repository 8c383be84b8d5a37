#pragma once

#include <chrono>

namespace rollcall {

inline std::chrono::sys_time<std::chrono::microseconds> get_wall_time() {
  return std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now());
}

}  // namespace rollcall
