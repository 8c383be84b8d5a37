#include "membership/host/journal/series_writer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <stdexcept>
#include <system_error>

#include "codec/journal/file_format.h"
#include "membership/host/journal/journal_directory.h"
#include "transport/os/file.h"

namespace rollcall::journal {
namespace {

constexpr int kOpenFlags = O_WRONLY | O_CLOEXEC | O_NOFOLLOW;

}  // namespace

bool SeriesWriter::append_frames(const FileHeader& header, ByteView frames, bool has_failure) {
  // The file may have been removed, as by retention while this agent was stopped.
  if (!file_ && !file_numbers_.empty()) {
    file_.reset(::open(get_path(file_numbers_.back()).c_str(), kOpenFlags | O_NONBLOCK));
    // In a group-writable directory, another user could have replaced the file.
    struct stat status{};
    if (::fstat(file_.get(), &status) != 0 || status.st_uid != ::geteuid()) file_.reset();
  }
  const bool needs_file = !file_ || header != header_ || file_bytes_ >= limits_.max_file_bytes;
  if (needs_file) start_file(header);
  if (file_bytes_ == 0) write_bytes(encode_file_start(header));
  write_bytes(frames);
  if (has_failure && !first_failure_number_) first_failure_number_ = file_numbers_.back();
  return needs_file;
}

void SeriesWriter::sync_file() {
  if (file_) ::fdatasync(file_.get());
  file_.reset();
}

void SeriesWriter::refresh_file() const {
  if (file_numbers_.empty()) return;
  const std::array<timespec, 2> atime_and_mtime{{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
  ::utimensat(AT_FDCWD, get_path(file_numbers_.back()).c_str(), atime_and_mtime.data(),
              AT_SYMLINK_NOFOLLOW);
}

std::filesystem::path SeriesWriter::get_path(std::uint32_t number) const {
  return directory_ / make_file_name(series_name_, number);
}

void SeriesWriter::prepare_directory() const {
  std::filesystem::path prefix;
  int creation_error = 0;
  for (const std::filesystem::path& component : directory_) {
    prefix /= component;
    if (::mkdir(prefix.c_str(), S_IRWXU) != 0 && errno != EEXIST && errno != ENOENT)
      creation_error = errno;
  }
  struct stat status{};
  if (::stat(directory_.c_str(), &status) != 0) {
    if (creation_error != 0) errno = creation_error;
    throw_system_error();
  }
  // Its owner could replace the files.
  if (status.st_uid != ::geteuid()) throw_error("it belongs to another user");
}

void SeriesWriter::start_file(const FileHeader& header) {
  sync_file();
  prepare_directory();
  if (series_name_.empty()) series_name_ = make_series_name(header);
  const std::uint32_t number = file_numbers_.empty() ? 0 : file_numbers_.back() + 1;
  file_.reset(::open(get_path(number).c_str(), kOpenFlags | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR));
  if (!file_) throw_system_error();
  file_numbers_.push_back(number);
  header_ = header;
  file_bytes_ = 0;
  remove_excess_files();
}

void SeriesWriter::write_bytes(ByteView bytes) {
  if (::lseek(file_.get(), off_t(file_bytes_), SEEK_SET) < 0 || !write_all(file_.get(), bytes))
    throw_system_error();
  file_bytes_ += bytes.size();
}

void SeriesWriter::remove_excess_files() {
  if (file_numbers_.size() <= limits_.max_file_count) return;
  const auto oldest = std::ranges::find_if(file_numbers_, [this](std::uint32_t number) {
    return number != 0 && number != first_failure_number_ && number - 1 != first_failure_number_;
  });
  ::unlink(get_path(*oldest).c_str());
  file_numbers_.erase(oldest);
}

void SeriesWriter::throw_error(const std::string& cause) const {
  throw std::runtime_error("cannot write the journal in " + directory_.string() + ": " + cause +
                           "; give --journal another directory, or 'off'");
}

void SeriesWriter::throw_system_error() const {
  throw_error(std::generic_category().message(errno));
}

}  // namespace rollcall::journal
