#include "membership/host/journal/journal_directory.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <optional>
#include <ranges>
#include <system_error>
#include <utility>

#include "codec/journal/file_format.h"
#include "codec/table/keys.h"
#include "codec/text/strings.h"
#include "transport/os/descriptor.h"

namespace rollcall::journal {
namespace {

constexpr std::string_view kExtension = ".journal";
constexpr std::size_t kMaxPrefixBytes = 64;

// The series' name and the file's number.
std::optional<std::pair<std::string, std::uint32_t>> parse_file_name(std::string_view name) {
  if (!name.ends_with(kExtension) || std::ranges::count(name, '.') != 3) return std::nullopt;
  name.remove_suffix(kExtension.size());
  const std::string_view series_name = name.substr(0, name.rfind('.'));
  const auto number = parse_unsigned<std::uint32_t>(name.substr(series_name.size() + 1));
  if (!number || !is_number(series_name.substr(series_name.find('.') + 1))) return std::nullopt;
  return std::pair(std::string(series_name), *number);
}

FileTime to_file_time(timespec time) {
  return FileTime(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

// Another program's file may have a name of the same form. A full disk leaves an empty one.
bool is_journal_file(const std::filesystem::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
  std::array<std::uint8_t, 16> start{};
  const ssize_t size = ::read(file.get(), start.data(), start.size());
  return size == 0 || (size > 0 && decode_version(ByteView(start).first(size)));
}

}  // namespace

std::string make_series_prefix(std::string_view cluster) {
  std::string prefix(cluster.substr(0, kMaxPrefixBytes));
  std::ranges::replace_if(prefix, [](char c) { return !is_alphanumeric(c) && c != '-'; }, '_');
  return prefix + '.';
}

std::string make_series_name(const FileHeader& header) {
  const std::uint64_t id =
      table::make_handle(header.cluster + '/' + header.node, header.generation);
  return make_series_prefix(header.cluster) + std::to_string(id);
}

std::string make_file_name(const std::string& series_name, std::uint32_t number) {
  return series_name + '.' + std::to_string(number) + std::string(kExtension);
}

std::vector<FileSeries> list_series(const std::filesystem::path& directory) {
  const auto close_stream = [](DIR* stream) { ::closedir(stream); };
  const std::unique_ptr<DIR, decltype(close_stream)> stream(::opendir(directory.c_str()));
  struct stat status{};
  if (!stream || ::fstat(::dirfd(stream.get()), &status) != 0)
    throw std::system_error(errno, std::generic_category());
  const uid_t directory_owner = status.st_uid;

  std::map<std::string, FileSeries> series_by_name;
  while (const dirent* entry = ::readdir(stream.get())) {
    const auto parsed = parse_file_name(entry->d_name);
    if (!parsed ||
        ::fstatat(::dirfd(stream.get()), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(status.st_mode) ||
        (status.st_uid != directory_owner && status.st_uid != ::geteuid())) {
      continue;
    }
    FileSeries& series = series_by_name[parsed->first];
    series.name = parsed->first;
    series.files[parsed->second] = directory / entry->d_name;
    series.byte_count += status.st_size;
    series.modified_at = std::max(series.modified_at, to_file_time(status.st_mtim));
    series.refreshed_at = std::max(series.refreshed_at, to_file_time(status.st_ctim));
  }
  std::vector<FileSeries> result(std::from_range,
                                 series_by_name | std::views::values | std::views::as_rvalue);
  std::ranges::sort(result, std::greater{}, &FileSeries::modified_at);
  return result;
}

void remove_old_series(const std::filesystem::path& directory, const std::string& own_series,
                       const RetentionLimits& limits) noexcept try {
  const std::vector<FileSeries> all_series = list_series(directory);
  const auto own = std::ranges::find(all_series, own_series, &FileSeries::name);
  if (own == all_series.end()) return;
  std::uint64_t byte_count = 0;
  std::size_t series_count = 0;
  for (const FileSeries& series : all_series) {
    byte_count += series.byte_count;
    // All times are the file server's, so a host with a wrong clock removes nothing early.
    const bool is_within_limits = ++series_count <= limits.max_series_count &&
                                  byte_count <= limits.max_bytes &&
                                  own->modified_at - series.modified_at <= limits.max_age;
    const bool may_be_in_use = series.name == own_series ||
                               own->refreshed_at - series.refreshed_at < limits.refresh_timeout;
    if (is_within_limits || may_be_in_use) continue;
    for (const auto& [number, path] : series.files) {
      if (is_journal_file(path)) ::unlink(path.c_str());
    }
  }
} catch (const std::exception&) {  // the writer reports an unusable directory
}

}  // namespace rollcall::journal
