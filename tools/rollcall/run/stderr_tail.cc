#include "tools/rollcall/run/stderr_tail.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "membership/client/core/session.h"

namespace rollcall::run {
namespace {

// With one more byte than is reported, it is known whether the first line is whole.
constexpr std::size_t kKeptBytes = local::kMaxStderrBytes + 1;
constexpr std::chrono::seconds kReportTimeout{1};

// `text` has at most kKeptBytes. A line that is longer than that keeps its end.
std::string remove_partial_line(std::string text) {
  if (text.size() < kKeptBytes) return text;
  const std::size_t line_end = text.find('\n');
  return text.substr(line_end < text.size() - 1 ? line_end + 1 : 1);
}

}  // namespace

StderrTail::StderrTail() {
  struct stat error_status{};
  struct stat output_status{};
  if (::fstat(STDERR_FILENO, &error_status) != 0) return;
  if (S_ISREG(error_status.st_mode)) {
    const bool appends = (::fcntl(STDERR_FILENO, F_GETFL) & O_APPEND) != 0;
    file_offset_ = appends ? error_status.st_size : ::lseek(STDERR_FILENO, 0, SEEK_CUR);
  } else if (S_ISFIFO(error_status.st_mode)) {
    const bool includes_stdout = ::fstat(STDOUT_FILENO, &output_status) == 0 &&
                                 output_status.st_dev == error_status.st_dev &&
                                 output_status.st_ino == error_status.st_ino;
    relay_.emplace(includes_stdout, kKeptBytes);
  }
}

std::string StderrTail::take_lines() {
  if (file_offset_ >= 0) return remove_partial_line(read_file_tail());
  return relay_ ? remove_partial_line(relay_->take_tail()) : "";
}

// The children share the descriptor's offset, so it is the end of their last write, even if other
// processes append to the file.
std::string StderrTail::read_file_tail() {
  const off_t end = ::lseek(STDERR_FILENO, 0, SEEK_CUR);
  const off_t start = std::max(file_offset_, end - off_t(kKeptBytes));
  if (start >= end) return "";
  file_offset_ = end;
  const Descriptor file(::open("/proc/self/fd/2", O_RDONLY | O_CLOEXEC));  // 2 is write-only
  std::string text(end - start, '\0');
  text.resize(std::max<ssize_t>(::pread(file.get(), text.data(), text.size(), start), 0));
  return text;
}

void StderrTail::report_lines(client::Session& session, const local::Member& worker) noexcept try {
  struct stat socket_status{};
  if (::stat(session.get_path().c_str(), &socket_status) != 0 ||
      socket_status.st_uid != ::geteuid()) {
    return;
  }
  const local::ReportStderr report{worker.name, worker.instance, take_lines()};
  if (!report.text.empty())
    session.execute_request(report, {.timeout = kReportTimeout, .connect_timeout = {}});
} catch (const std::exception&) {  // no agent, or one without a journal
}

}  // namespace rollcall::run
