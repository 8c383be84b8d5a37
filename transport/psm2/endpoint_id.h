#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace rollcall::psm2 {

// The fields of a libpsm2 endpoint id of format 2 (psm_ep.h), and the segment file name derived
// from an id.

// Whether endpoint `id` is on the shared-memory device rather than an adapter.
bool is_shared_memory_id(std::uint64_t id);
std::uint64_t make_shared_memory_id(pid_t pid);
pid_t get_shared_memory_pid(std::uint64_t id);

// Returns why `local_id` must not connect to `peer_id`, or an empty string if it may. libpsm2
// aborts in some of these cases.
std::string_view check_peer_id(std::uint64_t peer_id, std::uint64_t local_id);

// Returns the file that holds the queues of this user's shared-memory endpoint `id`.
std::string get_segment_path(std::uint64_t id);
void remove_segment(std::uint64_t id);

}  // namespace rollcall::psm2
