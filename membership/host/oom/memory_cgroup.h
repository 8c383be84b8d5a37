#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transport/os/descriptor.h"

// Finds and reads the `oom_kill` counter of a process's memory cgroup (Linux 4.13 and later).
namespace rollcall::workers {

struct CgroupMount {
  std::string root;  // the cgroup at the mount point
  std::string mount_point;
  bool is_v1 = false;
};

// The mounts of cgroup v2 and of the v1 memory controller, in the text of /proc/self/mountinfo.
std::vector<CgroupMount> parse_cgroup_mounts(std::string_view mountinfo);

struct OomCounterFile {
  std::string directory;
  bool is_v1 = false;

  [[nodiscard]] std::string get_path() const {
    return directory + (is_v1 ? "/memory.oom_control" : "/memory.events");
  }
};

// `cgroups` is the text of /proc/PID/cgroup. In v2, a cgroup without the memory controller counts
// in its nearest ancestor that has it.
std::optional<OomCounterFile> find_oom_counter(std::string_view cgroups,
                                               const std::vector<CgroupMount>& mounts);

// Empty if the cgroup was removed, or the kernel has no such counter.
std::optional<std::uint64_t> read_oom_kill_count(const Descriptor& counter_file);

// An eventfd that becomes readable shortly before the OOM killer runs for the limit of a v1 cgroup
// or of an ancestor. Empty if it is not permitted, as for users other than root in recent kernels.
Descriptor open_v1_oom_eventfd(const OomCounterFile& location, const Descriptor& counter_file);

}  // namespace rollcall::workers
