#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "codec/workers/record.h"
#include "transport/os/descriptor.h"

// Kernel queries about a process that is not a child of this one.
namespace rollcall::workers {

struct ProcessStat {
  std::uint32_t parent_pid = 0;
  std::uint64_t start_ticks = 0;  // in the units of get_boot_ticks()
  bool is_forked_copy = false;    // it has not called exec since its fork
  bool is_stopped = false;        // by a signal or a debugger
  bool exiting = false;           // the main thread is exiting
  bool ended = false;             // all threads have exited: a zombie
  ExitStatus exit_status;         // set once exiting, if this user may read it
};

// Empty, with errno set, on failure. Reading /proc for an exiting process can make the caller free
// that process's memory, so the event loop must not call this right after the exit futex fires.
std::optional<ProcessStat> read_stat(std::uint32_t pid);

// For a process whose exit or exec has just begun: returns its exit status before the kernel has
// freed its memory. Unknown after an exec, or if it was reaped first. Blocks for up to 2 ms.
ExitStatus read_early_exit_status(std::uint32_t pid);

bool is_pid_in_use(std::uint32_t pid);

std::uint64_t get_boot_ticks();

// Differs at each boot. Empty if /proc is not mounted.
std::string read_boot_id();

// Becomes readable when the process exits. Empty before Linux 5.3.
Descriptor open_pidfd(std::uint32_t pid);
// The exit status of a process that its parent has reaped. Unknown before Linux 6.15.
ExitStatus get_reaped_status(const Descriptor& pidfd);

}  // namespace rollcall::workers
