#include "membership/client/core/library_thread.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <thread>

#include "membership/client/core/checked_descriptor.h"

namespace rollcall::client {
namespace {

// The number of library threads in the low half, and a count of its changes in the high half.
std::atomic<std::uint64_t> thread_state = 0;
constexpr std::uint64_t kOneChange = std::uint64_t{1} << 32;

// A forked child has none of the parent's threads.
[[maybe_unused]] const int kForkHandler =
    ::pthread_atfork(nullptr, nullptr, [] { thread_state = 0; });

// Opens no file, since the program may be closing descriptors. See proc(5): `exe` is absent once
// the main thread has exited, but that thread stays in `task`, which has 2 more links than entries.
bool has_program_ended() {
  char first_byte = 0;
  if (::readlink("/proc/self/exe", &first_byte, 1) >= 0 || errno != ENOENT) return false;
  const std::uint64_t state = thread_state;
  struct stat tasks{};
  return ::stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == state % kOneChange + 3 &&
         thread_state == state;
}

// Runs on a new thread, so that exit handlers can call the library and close its objects.
void run_exit() {
  sigset_t no_signals;
  ::sigemptyset(&no_signals);
  ::pthread_sigmask(SIG_SETMASK, &no_signals, nullptr);
  std::exit(0);  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace

ScopedLibraryThread::ScopedLibraryThread() { thread_state += kOneChange + 1; }
ScopedLibraryThread::~ScopedLibraryThread() { thread_state += kOneChange - 1; }

Instant exit_if_program_ended() noexcept {
  static std::atomic<bool> is_exiting = false;
  thread_local Instant next_check{};
  const Instant now = Instant::clock::now();
  if (now < next_check) return next_check;
  try {
    if (has_program_ended() && !is_exiting.exchange(true)) std::thread(run_exit).detach();
  } catch (const std::exception&) {
    is_exiting = false;
  }
  return next_check = now + kCheckInterval;
}

}  // namespace rollcall::client
