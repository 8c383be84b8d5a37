#pragma once

#include <filesystem>
#include <string>

#include "tools/rollcall/why/history.h"

namespace rollcall::why {

// Reads the job that wrote to `directory` last, of the cluster `cluster` or, if that is empty, of
// any. Jobs that reuse a cluster's name are told apart by their agents. Throws CommandError.
History read_latest_job(const std::filesystem::path& directory, const std::string& cluster);

}  // namespace rollcall::why
