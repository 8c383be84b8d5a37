#include "membership/host/ancestors.h"

#include <unistd.h>

#include <format>
#include <ranges>

#include "membership/host/process_info.h"
#include "transport/os/file.h"

namespace rollcall::job {
namespace {

// Bounds the walk if a pid is reused during it.
constexpr std::size_t kMaxAncestorCount = 64;
// execve's limit on the arguments and the environment together.
constexpr std::size_t kMaxFileBytes = std::size_t{6} << 20;

// Splits /proc/`pid`/`file_name` at its null bytes.
std::optional<Strings> read_strings(pid_t pid, std::string_view file_name) {
  const std::string path = std::format("/proc/{}/{}", pid, file_name);
  const auto text = try_read_file(path, kMaxFileBytes);
  if (!text) return std::nullopt;
  return std::views::split(*text, '\0') | std::ranges::to<Strings>();
}

}  // namespace

std::string_view Ancestor::get_variable(std::string_view name) const {
  if (!environment) return {};
  for (const std::string_view entry : *environment) {
    if (entry.starts_with(name) && entry.substr(name.size()).starts_with('=')) {
      return entry.substr(name.size() + 1);
    }
  }
  return {};
}

std::vector<Ancestor> read_ancestors() {
  std::vector<Ancestor> ancestors;
  pid_t child_pid = ::getpid();
  for (pid_t pid = ::getppid(); pid != 0 && ancestors.size() < kMaxAncestorCount;) {
    ancestors.push_back({child_pid, read_arguments(pid), read_strings(pid, "environ")});
    child_pid = pid;
    pid = pid_t(workers::read_stat(pid).value_or(workers::ProcessStat{}).parent_pid);
  }
  return ancestors;
}

Strings read_arguments(pid_t pid) { return read_strings(pid, "cmdline").value_or(Strings{}); }

}  // namespace rollcall::job
