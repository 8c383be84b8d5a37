#include "membership/host/oom/memory_cgroup.h"

#include <fcntl.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "codec/text/strings.h"

namespace rollcall::workers {
namespace {

std::vector<std::string_view> split_text(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part);
  return parts;
}

bool lists_memory_controller(std::string_view names) {
  return std::ranges::contains(split_text(names, ','), "memory");
}

// The path in the v1 memory hierarchy if there is one, and otherwise in v2's.
std::optional<OomCounterFile> parse_cgroup_path(std::string_view cgroups) {
  std::optional<OomCounterFile> result;
  for (const std::string_view line : split_text(cgroups, '\n')) {  // ID:CONTROLLERS:PATH
    const std::vector<std::string_view> fields = split_text(line, ':');
    if (fields.size() < 3) continue;
    const std::string path(fields[2].begin(), line.end());
    if (lists_memory_controller(fields[1])) return OomCounterFile{path, true};
    if (fields[1].empty()) result = {path, false};
  }
  return result;
}

}  // namespace

std::vector<CgroupMount> parse_cgroup_mounts(std::string_view mountinfo) {
  std::vector<CgroupMount> mounts;
  for (const std::string_view line : split_text(mountinfo, '\n')) {
    // ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE SUPERBLOCK_OPTIONS
    const std::vector<std::string_view> fields = split_text(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    const bool is_v1 = type == "cgroup" && lists_memory_controller(fields.back());
    if (is_v1 || type == "cgroup2")
      mounts.push_back({std::string(fields[3]), std::string(fields[4]), is_v1});
  }
  return mounts;
}

std::optional<OomCounterFile> find_oom_counter(std::string_view cgroups,
                                               const std::vector<CgroupMount>& mounts) {
  const std::optional<OomCounterFile> cgroup = parse_cgroup_path(cgroups);
  // "/.." leads out of this process's cgroup namespace.
  if (!cgroup || cgroup->directory.starts_with("/..")) return std::nullopt;
  for (const CgroupMount& mount : mounts) {
    const std::string root = mount.root == "/" ? "" : mount.root;
    if (mount.is_v1 != cgroup->is_v1 || !(cgroup->directory + '/').starts_with(root + '/'))
      continue;
    OomCounterFile file{mount.mount_point + cgroup->directory.substr(root.size()), mount.is_v1};
    while (true) {
      if (::access(file.get_path().c_str(), R_OK) == 0) return file;
      if (file.is_v1 || file.directory.size() <= mount.mount_point.size()) break;
      file.directory.resize(file.directory.rfind('/'));
    }
  }
  return std::nullopt;
}

std::optional<std::uint64_t> read_oom_kill_count(const Descriptor& counter_file) {
  constexpr std::string_view kKey = "\noom_kill ";  // never on the first line
  std::array<char, 512> buffer{};
  const ssize_t size = ::pread(counter_file.get(), buffer.data(), buffer.size(), 0);
  std::string_view text(buffer.data(), std::max<ssize_t>(size, 0));
  if (!text.contains(kKey)) return std::nullopt;
  text.remove_prefix(text.find(kKey) + kKey.size());
  return parse_unsigned<std::uint64_t>(text.substr(0, text.find('\n')));
}

Descriptor open_v1_oom_eventfd(const OomCounterFile& location, const Descriptor& counter_file) {
  const Descriptor control(
      ::open((location.directory + "/cgroup.event_control").c_str(), O_WRONLY | O_CLOEXEC));
  Descriptor event_fd(control ? ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1);
  const std::string request =
      std::to_string(event_fd.get()) + ' ' + std::to_string(counter_file.get());
  if (event_fd && ::write(control.get(), request.data(), request.size()) < 0) event_fd.reset();
  return event_fd;
}

}  // namespace rollcall::workers
