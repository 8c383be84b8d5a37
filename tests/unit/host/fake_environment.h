#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "membership/host/environment.h"

namespace rollcall::job {

using Variables = std::map<std::string, std::string>;

inline Environment make_environment(Variables variables) {
  return [variables = std::move(variables)](const char* name) {
    return variables.contains(name) ? std::string_view(variables.at(name)) : std::string_view();
  };
}

// Returns `inherited`, with the variables of `own` added or replaced.
inline Variables operator+(Variables inherited, Variables own) {
  own.merge(inherited);
  return own;
}

}  // namespace rollcall::job
