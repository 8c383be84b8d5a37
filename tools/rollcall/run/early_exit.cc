#include "tools/rollcall/run/early_exit.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <optional>
#include <system_error>

#include "membership/host/process_info.h"

namespace rollcall::run {
namespace {

// A priority-inheritance futex names its owner by thread id, and the owner need not know of it. The
// kernel passes the futex to its waiter when the owner releases its address space, by exit or exec.
std::optional<workers::ExitStatus> wait_for_early_failure(pid_t pid) {
  // Shared, because the owner is in another process.
  void* page =
      ::mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return std::nullopt;
  const auto unmap = [](int* word) { ::munmap(word, sizeof(int)); };
  const std::unique_ptr<int, decltype(unmap)> word(static_cast<int*>(page));

  while (true) {
    *word = pid;
    const bool was_released = ::syscall(SYS_futex, word.get(), FUTEX_LOCK_PI, 0, nullptr) == 0;
    // ESRCH: the main thread's exit began before this call.
    if (!was_released && errno != ESRCH) return std::nullopt;
    const workers::ExitStatus status = workers::read_early_exit_status(pid);
    if (status.is_known()) return status.is_success() ? std::nullopt : std::optional(status);
    if (!was_released) return std::nullopt;
  }
}

}  // namespace

std::jthread start_early_reporter(pid_t pid, client::Session& session) try {
  return std::jthread([pid, &session] {
    const std::optional<workers::ExitStatus> status = wait_for_early_failure(pid);
    // A loader failure is reported later, with its diagnosis.
    if (!status || *status == workers::kLoaderFailure) return;
    session.report_exit({.exit_code = status->get_exit_code(), .signal = status->get_signal()});
  });
} catch (const std::system_error&) {
  return {};  // at the thread limit; the exit is reported when it is complete
}

}  // namespace rollcall::run
