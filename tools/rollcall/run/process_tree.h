#pragma once

#include <sys/types.h>

#include <vector>

#include "codec/base/time.h"

// The descendants of this process, as /proc lists them.
namespace rollcall::run {

// Makes this process the parent of its orphaned descendants, and returns the children that it
// already has. Throws std::runtime_error if /proc cannot list them.
std::vector<pid_t> become_subreaper();

// Sends SIGKILL to every descendant outside the subtrees of `excluded_children`, and returns when
// all of them are reaped, or at `deadline` with the children that remain. Requires
// become_subreaper(), and that SIGCHLD is blocked.
std::vector<pid_t> kill_descendants(const std::vector<pid_t>& excluded_children = {},
                                    Instant deadline = kNever);

// Sends SIGKILL to `root` and to the descendants that it has now. Waits for no exit.
void kill_process_tree(pid_t root);

}  // namespace rollcall::run
