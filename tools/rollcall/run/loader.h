#pragma once

#include <optional>
#include <string>

namespace rollcall::run {

// Why the dynamic loader cannot start `program`, as ldd(1) finds it. Empty if it can, or if there
// is no ldd. `program` is looked up as execvp does.
std::optional<std::string> diagnose_loader_failure(const std::string& program);

}  // namespace rollcall::run
