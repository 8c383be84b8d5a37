#include "transport/psm2/endpoint_id.h"

#include <unistd.h>

#include <array>
#include <cinttypes>
#include <cstdio>

namespace rollcall::psm2 {
namespace {

constexpr std::uint64_t kFormatMask = 0x7;
constexpr std::uint64_t kFormat = 2;
constexpr std::uint64_t kSharedMemoryBit = 0x8;
constexpr int kPidShift = 32;
constexpr int kSubnetShift = 48;

}  // namespace

bool is_shared_memory_id(std::uint64_t id) { return (id & kSharedMemoryBit) != 0; }

std::uint64_t make_shared_memory_id(pid_t pid) {
  return std::uint64_t(pid) << kPidShift | kSharedMemoryBit | kFormat;
}

pid_t get_shared_memory_pid(std::uint64_t id) { return pid_t(id >> kPidShift); }

std::string_view check_peer_id(std::uint64_t peer_id, std::uint64_t local_id) {
  if ((peer_id & kFormatMask) != kFormat) return "its endpoint id has an unknown format";
  if (peer_id == local_id) return "it has this node's own endpoint id";
  if (is_shared_memory_id(peer_id) != is_shared_memory_id(local_id)) {
    return "only one of the two nodes uses an adapter; compare their PSM2_DEVICES";
  }
  if (!is_shared_memory_id(local_id) && peer_id >> kSubnetShift != local_id >> kSubnetShift) {
    return "it is on another Omni-Path subnet";
  }
  return {};
}

std::string get_segment_path(std::uint64_t id) {
  std::array<char, 64> path{};
  std::snprintf(path.data(), path.size(), "/dev/shm/psm2_shm.%u%016" PRIx64 "0", ::getuid(), id);
  return path.data();
}

void remove_segment(std::uint64_t id) { ::unlink(get_segment_path(id).c_str()); }

}  // namespace rollcall::psm2
