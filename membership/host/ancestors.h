#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The command lines and environments of this process's ancestors, from /proc.
namespace rollcall::job {

using Strings = std::vector<std::string>;

struct Ancestor {
  // Returns the value of the variable `name` in `environment`; empty if it is unset or unreadable.
  [[nodiscard]] std::string_view get_variable(std::string_view name) const;

  pid_t child_pid = 0;                 // the previous process in the chain
  Strings arguments;                   // empty if /proc hides the process
  std::optional<Strings> environment;  // `NAME=VALUE` at its exec; absent without permission
};

// Starts with the parent. The last element is the first process whose own parent is not visible.
std::vector<Ancestor> read_ancestors();

// Empty if the process is not visible.
Strings read_arguments(pid_t pid);

}  // namespace rollcall::job
