#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "codec/workers/record.h"

namespace rollcall::workers {

// An agent with workers writes a checkpoint file next to its socket, for the next agent. A worker
// that exits while no agent runs appends an exit record there; otherwise a clean exit would be
// reported as a failure.

inline std::string get_checkpoint_path(const std::string& socket) { return socket + ".workers"; }

// As open(2), but negative unless the caller owns the file: the directory may be world-writable.
int open_owned_file(const std::string& path, int flags);

// Does nothing unless a checkpoint exists and the caller has write permission.
void append_exit_record(const std::string& socket, std::uint64_t instance, ExitStatus exit_status);

// Returns the exit records by instance, and deletes their file.
std::map<std::uint64_t, ExitStatus> consume_exit_records(const std::string& socket);

}  // namespace rollcall::workers
