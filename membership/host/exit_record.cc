#include "membership/host/exit_record.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

namespace rollcall::workers {
namespace {

// The instance, ExitStatus::kind and ExitStatus::number. One append is atomic.
using ExitRecord = std::array<std::uint64_t, 3>;

constexpr std::size_t kMaxExitRecords = 65'536;

std::string get_exit_records_path(const std::string& socket) { return socket + ".ends"; }

}  // namespace

int open_owned_file(const std::string& path, int flags) {
  const int file = ::open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
  struct stat status{};
  if (file < 0 || (::fstat(file, &status) == 0 && status.st_uid == ::geteuid())) return file;
  ::close(file);
  return -1;
}

void append_exit_record(const std::string& socket, std::uint64_t instance, ExitStatus exit_status) {
  if (::access(get_checkpoint_path(socket).c_str(), W_OK) != 0) return;
  const int file = open_owned_file(get_exit_records_path(socket), O_WRONLY | O_CREAT | O_APPEND);
  if (file < 0) return;
  const ExitRecord exit_record{instance, std::uint64_t(exit_status.kind), exit_status.number};
  [[maybe_unused]] const ssize_t written = ::write(file, &exit_record, sizeof exit_record);
  ::close(file);
}

std::map<std::uint64_t, ExitStatus> consume_exit_records(const std::string& socket) {
  std::map<std::uint64_t, ExitStatus> exit_statuses;
  const int file = open_owned_file(get_exit_records_path(socket), O_RDONLY);
  if (file < 0) return exit_statuses;
  ::unlink(get_exit_records_path(socket).c_str());
  ExitRecord exit_record{};
  for (std::size_t count = 0; count < kMaxExitRecords &&
                              ::read(file, &exit_record, sizeof exit_record) == sizeof exit_record;
       ++count) {
    const auto [instance, kind, number] = exit_record;
    if (kind == std::uint64_t(ExitStatus::Kind::kExit) ||
        kind == std::uint64_t(ExitStatus::Kind::kSignal)) {
      exit_statuses.emplace(instance, ExitStatus{ExitStatus::Kind(kind), std::uint8_t(number)});
    }
  }
  ::close(file);
  return exit_statuses;
}

}  // namespace rollcall::workers
