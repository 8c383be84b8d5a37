#pragma once

#include <cstdlib>
#include <string_view>

namespace rollcall {

// Returns an empty string if the variable is unset.
inline std::string_view get_env(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace rollcall
