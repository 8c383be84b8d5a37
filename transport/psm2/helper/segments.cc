#include "transport/psm2/helper/segments.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <stdexcept>
#include <string>

#include "transport/psm2/endpoint_id.h"

namespace rollcall::psm2 {
namespace {

// A segment's name ends with its id in 16 hexadecimal digits, and a zero.
constexpr std::size_t kNameSuffixBytes = 17;

Descriptor open_segment(std::uint64_t id) {
  return Descriptor(::open(get_segment_path(id).c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
}

}  // namespace

Descriptor lock_own_segment(std::uint64_t id) {
  Descriptor segment = open_segment(id);
  if (!segment || ::flock(segment.get(), LOCK_EX) != 0) {
    throw std::runtime_error("cannot lock " + get_segment_path(id));
  }
  return segment;
}

bool is_live_helper(std::uint64_t id) {
  const Descriptor segment = open_segment(id);
  return segment && ::flock(segment.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

std::vector<MappedSegment> find_dead_segments() {
  std::string prefix = get_segment_path(0);
  prefix.resize(prefix.size() - kNameSuffixBytes);

  std::vector<MappedSegment> dead_segments;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::size_t name_offset = line.find(prefix);
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    std::uint64_t id = 0;
    // NOLINTBEGIN(bugprone-unchecked-string-to-number-conversion): the fields fit their types
    if (name_offset != std::string::npos &&
        std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR, &start, &end) == 2 &&
        std::sscanf(line.c_str() + name_offset + prefix.size(), "%16" SCNx64, &id) == 1 &&
        !is_live_helper(id)) {
      dead_segments.push_back({id, reinterpret_cast<void*>(start), end - start});
    }
    // NOLINTEND(bugprone-unchecked-string-to-number-conversion)
  }
  return dead_segments;
}

void discard_segment(const MappedSegment& segment) {
  // The range stays reserved, so a stray write by libpsm2 faults instead of corrupting memory.
  if (::mmap(segment.start, segment.size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
             0) == MAP_FAILED) {
    throw std::runtime_error("cannot unmap a dead peer's segment");
  }
  remove_segment(segment.id);
}

}  // namespace rollcall::psm2
