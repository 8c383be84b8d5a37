#include "membership/host/process_info.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <string>
#include <string_view>
#include <thread>

#include "transport/os/file.h"

namespace rollcall::workers {
namespace {

// Fields of /proc/PID/stat, as proc(5) numbers them.
constexpr std::size_t kState = 3;
constexpr std::size_t kParent = 4;
constexpr std::size_t kFlags = 9;
constexpr std::size_t kThreads = 20;
constexpr std::size_t kStartTime = 22;
constexpr std::size_t kExitCode = 52;

constexpr std::uint64_t kExitingFlag = 4;        // PF_EXITING
constexpr std::uint64_t kForkNoExecFlag = 0x40;  // PF_FORKNOEXEC

// The main thread may begin its exit slightly after another thread.
constexpr int kMaxPollCount = 20;
constexpr std::chrono::microseconds kPollInterval{100};

// The first version of struct pidfd_info, which Debian 12's headers lack.
struct PidfdInfo {
  static constexpr std::uint64_t kExit = 8;

  std::uint64_t mask = kExit;
  std::uint64_t cgroup = 0;
  std::array<std::uint32_t, 11> ids{};
  std::int32_t exit_code = 0;
};
constexpr unsigned long kPidfdGetInfo = _IOWR(0xFF, 11, PidfdInfo);

// Without ptrace permission, stat shows an exit code of 0. The symlinks in /proc/PID require the
// same permission, but fail with an error.
bool can_inspect(const std::string& directory) {
  char first = 0;
  return ::readlink((directory + "/cwd").c_str(), &first, 1) >= 0 ||
         (errno == ENOENT && ::access(directory.c_str(), F_OK) == 0);
}

// `directory` is that of a process or of a thread.
std::optional<ProcessStat> read_stat_in(const std::string& directory) {
  const Descriptor file(::open((directory + "/stat").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 2048> buffer{};
  const ssize_t size = file ? ::read(file.get(), buffer.data(), buffer.size()) : -1;
  if (size <= 0) return std::nullopt;

  // The command name, in parentheses, may contain any character.
  std::string_view rest(buffer.data(), std::size_t(size));
  rest.remove_prefix(std::min(rest.rfind(')') + 2, rest.size()));
  const bool zombie = rest.starts_with('Z') || rest.starts_with('X');
  const bool is_stopped = rest.starts_with('T') || rest.starts_with('t');
  std::array<std::uint64_t, kExitCode + 1> fields{};
  for (std::size_t i = kState; i < fields.size() && !rest.empty(); ++i) {
    std::from_chars(rest.data(), rest.data() + rest.size(), fields.at(i));
    rest.remove_prefix(std::min(rest.find(' '), rest.size() - 1) + 1);
  }

  ProcessStat stat{.parent_pid = std::uint32_t(fields[kParent]),
                   .start_ticks = fields[kStartTime],
                   .is_forked_copy = (fields[kFlags] & kForkNoExecFlag) != 0,
                   .is_stopped = is_stopped,
                   .exiting = (fields[kFlags] & kExitingFlag) != 0,
                   .ended = zombie && fields[kThreads] <= 1};
  if (stat.exiting && (fields[kExitCode] != 0 || can_inspect(directory))) {
    stat.exit_status = ExitStatus::from_wait_status(int(fields[kExitCode]));
  }
  return stat;
}

std::string get_directory(std::uint32_t pid) { return "/proc/" + std::to_string(pid); }

// Unlike stat, this link is read without a reference to the address space, so the reader never has
// to free it. The kernel stores a thread's exit code before it detaches the address space.
bool has_address_space(const std::string& directory) {
  char first = 0;
  return ::readlink((directory + "/exe").c_str(), &first, 1) >= 0;
}

// The main thread also exits with code 0 by pthread_exit, or when another thread calls exec.
ExitStatus confirm_clean_exit(const std::string& directory, ExitStatus main_status) {
  std::error_code error;
  std::filesystem::directory_iterator thread(directory + "/task", error);
  for (; !error && thread != std::default_sentinel; thread.increment(error)) {
    if (has_address_space(thread->path())) return {};
    const std::optional<ProcessStat> stat = read_stat_in(thread->path());
    if (stat && !stat->exit_status.is_success()) return stat->exit_status;
  }
  return main_status;
}

}  // namespace

std::optional<ProcessStat> read_stat(std::uint32_t pid) { return read_stat_in(get_directory(pid)); }

ExitStatus read_early_exit_status(std::uint32_t pid) {
  const std::string directory = get_directory(pid);
  ExitStatus main_status;
  for (int attempt = 0; attempt < kMaxPollCount; ++attempt) {
    if (!main_status.is_known() && !has_address_space(directory)) {
      const std::optional<ProcessStat> stat = read_stat_in(directory);
      if (!stat || (stat->exiting && !stat->exit_status.is_success())) {
        return stat ? stat->exit_status : ExitStatus{};
      }
      main_status = stat->exit_status;
    }
    if (main_status.is_known()) {
      const ExitStatus confirmed = confirm_clean_exit(directory, main_status);
      if (confirmed.is_known()) return confirmed;
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  return {};
}

bool is_pid_in_use(std::uint32_t pid) { return ::kill(pid_t(pid), 0) == 0 || errno != ESRCH; }

std::uint64_t get_boot_ticks() {
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  const std::int64_t ticks_per_second = ::sysconf(_SC_CLK_TCK);
  return now.tv_sec * ticks_per_second + now.tv_nsec * ticks_per_second / std::nano::den;
}

std::string read_boot_id() {
  return try_read_file("/proc/sys/kernel/random/boot_id", 1024).value_or("");
}

Descriptor open_pidfd(std::uint32_t pid) {
  return Descriptor(int(::syscall(SYS_pidfd_open, pid, 0)));
}

ExitStatus get_reaped_status(const Descriptor& pidfd) {
  PidfdInfo info;
  const bool known = pidfd && ::ioctl(pidfd.get(), kPidfdGetInfo, &info) == 0 &&
                     (info.mask & PidfdInfo::kExit) != 0;
  return known ? ExitStatus::from_wait_status(info.exit_code) : ExitStatus{};
}

}  // namespace rollcall::workers
