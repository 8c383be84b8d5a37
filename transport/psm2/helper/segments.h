#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "transport/os/descriptor.h"

namespace rollcall::psm2 {

// On the shared-memory device, libpsm2 maps each peer's segment and never unmaps it. Each helper
// locks its own segment, so that other helpers can test whether it is alive.

// Throws std::runtime_error.
Descriptor lock_own_segment(std::uint64_t id);

// Connecting to an `id` that is not a live helper crashes libpsm2, or spins for 2 s.
bool is_live_helper(std::uint64_t id);

struct MappedSegment {
  std::uint64_t id = 0;
  void* start = nullptr;
  std::size_t size = 0;
};

std::vector<MappedSegment> find_dead_segments();
// Frees the memory of `segment`. libpsm2 must not write to that peer afterwards.
void discard_segment(const MappedSegment& segment);

}  // namespace rollcall::psm2
