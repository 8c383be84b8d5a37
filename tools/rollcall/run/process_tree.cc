#include "tools/rollcall/run/process_tree.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <format>
#include <ranges>
#include <stdexcept>
#include <string>
#include <unordered_set>

#include "codec/text/strings.h"
#include "transport/os/file.h"
#include "transport/os/signal_mask.h"

namespace rollcall::run {
namespace {

// /proc can omit a process whose sibling exits during the read, and no SIGCHLD reports that.
constexpr timespec kRescanInterval{.tv_nsec = 10'000'000};

// Includes zombies. Each thread has its own list.
std::vector<pid_t> list_children(pid_t parent) {
  std::vector<pid_t> children;
  std::error_code error;
  std::filesystem::directory_iterator thread(std::format("/proc/{}/task", parent), error);
  for (; !error && thread != std::default_sentinel; thread.increment(error)) {
    const std::string list = try_read_file(thread->path() / "children", SIZE_MAX).value_or("");
    for (const auto token : std::views::split(list, ' ')) {
      if (const auto pid = parse_unsigned<unsigned>(std::string_view(token)))
        children.push_back(pid_t(*pid));
    }
  }
  return children;
}

// A parent is killed before its children are listed, so it can neither add nor reap any. This
// waits for no exit: a large process takes long to free its memory. Returns the new kills' count.
std::size_t kill_subtrees(std::vector<pid_t> pending, std::unordered_set<pid_t>& killed) {
  const std::size_t previous_count = killed.size();
  while (!pending.empty()) {
    const pid_t pid = pending.back();
    pending.pop_back();
    ::kill(pid, SIGKILL);
    killed.insert(pid);
    pending.append_range(list_children(pid));
  }
  return killed.size() - previous_count;
}

}  // namespace

std::vector<pid_t> become_subreaper() {
  const std::string path = std::format("/proc/self/task/{}/children", ::getpid());
  if (::access(path.c_str(), R_OK) != 0 || ::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) {
    throw std::runtime_error("cannot track the program's descendants without " + path +
                             "; mount /proc for this PID namespace, with CONFIG_PROC_CHILDREN");
  }
  return list_children(::getpid());
}

std::vector<pid_t> kill_descendants(const std::vector<pid_t>& excluded_children, Instant deadline) {
  const sigset_t child_signal = make_signal_set({SIGCHLD});
  std::unordered_set<pid_t> killed;
  while (true) {
    // Every descendant has an ancestor in this list, and only this function removes entries.
    std::vector<pid_t> children = list_children(::getpid());
    std::erase_if(children,
                  [&](pid_t pid) { return std::ranges::contains(excluded_children, pid); });
    if (children.empty() || Instant::clock::now() >= deadline) return children;
    bool has_progressed = kill_subtrees(children, killed) > 0;
    for (const pid_t child : children) has_progressed |= ::waitpid(child, nullptr, WNOHANG) > 0;
    if (!has_progressed) ::sigtimedwait(&child_signal, nullptr, &kRescanInterval);
  }
}

void kill_process_tree(pid_t root) {
  std::unordered_set<pid_t> killed;
  kill_subtrees({root}, killed);
}

}  // namespace rollcall::run
