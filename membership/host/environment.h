#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>

namespace rollcall::job {

// Returns a variable's value; empty if it is unset. `get_env` is this process's environment.
using Environment = std::function<std::string_view(const char*)>;

struct Variable {
  std::string name;
  std::string value;
};

// Alternative variables, in order of preference. Unused elements are null.
using VariableNames = std::array<const char*, 2>;

// Returns an empty Variable if none of `names` is set.
inline Variable find_first_set(const Environment& environment, const VariableNames& names) {
  for (const char* name : names) {
    if (name != nullptr && !environment(name).empty()) {
      return {name, std::string(environment(name))};
    }
  }
  return {};
}

}  // namespace rollcall::job
