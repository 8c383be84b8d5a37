#include "tools/rollcall/why/journal_reader.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <format>
#include <memory>
#include <span>
#include <system_error>

#include "codec/text/escape.h"
#include "membership/host/journal/journal_directory.h"
#include "tools/rollcall/command_error.h"
#include "tools/rollcall/why/history_builder.h"
#include "transport/os/descriptor.h"

namespace rollcall::why {
namespace {

using cli::CommandError;
using journal::FileHeader;
using journal::FileSeries;

constexpr std::size_t kMaxHeaderBytes = 1024;
// Four times the largest file that an agent writes.
constexpr std::size_t kMaxFileBytes = std::size_t{32} << 20;
constexpr std::size_t kMinFailureBytes = 32;

// Reads up to the size of `buffer`. Empty if rotation has just removed the file.
ByteView read_start(const std::filesystem::path& path, std::span<std::uint8_t> buffer) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
  if (!file && errno == ENOENT) return {};
  std::size_t size = 0;
  while (const ssize_t count = ::read(file.get(), buffer.data() + size, buffer.size() - size)) {
    if (count < 0) {
      throw CommandError(cli::kExitFailure,
                         std::format("cannot read {}: {}; run this as the journal's owner",
                                     quote_text(path.string()),
                                     std::generic_category().message(file ? errno : EACCES)));
    }
    size += count;
  }
  return buffer.first(size);
}

// One agent's files. Its header changes if its generation does.
struct Writer {
  const FileSeries* series;
  std::vector<FileHeader> headers;
};

// With `must_be_supported`, a later format is an error. Otherwise its series has no headers.
Writer read_headers(const FileSeries& series, bool must_be_supported) {
  Writer writer{&series};
  std::array<std::uint8_t, kMaxHeaderBytes> buffer{};
  for (const auto& [number, path] : series.files) {
    const ByteView start = read_start(path, buffer);
    if (const auto header = journal::decode_header(start)) writer.headers.push_back(*header);
    const std::uint8_t version = journal::decode_version(start).value_or(0);
    if (version <= journal::kFormatVersion || !must_be_supported) continue;
    throw CommandError(
        cli::kExitBadInput,
        std::format("{} has format version {}, and this rollcall reads version {}; use a newer one",
                    quote_text(path.string()), version, journal::kFormatVersion));
  }
  return writer;
}

// The writers of one cluster, the latest first.
std::vector<Writer> select_writers(const std::vector<FileSeries>& all_series, std::string cluster) {
  std::vector<Writer> writers;
  for (const FileSeries& series : all_series) {
    if (!cluster.empty() && !series.name.starts_with(journal::make_series_prefix(cluster)))
      continue;
    Writer writer = read_headers(series, writers.empty());
    if (writer.headers.empty()) continue;
    if (cluster.empty()) cluster = writer.headers.front().cluster;
    if (writer.headers.front().cluster == cluster) writers.push_back(std::move(writer));
  }
  return writers;
}

void read_series(const FileSeries& series, std::span<std::uint8_t> buffer,
                 HistoryBuilder& builder) {
  builder.begin_series();
  const std::uint32_t last_number = series.files.rbegin()->first;
  if (series.files.size() <= last_number) builder.mark_incomplete();
  for (const auto& [number, path] : series.files) {
    const ByteView file = read_start(path, buffer);
    const std::optional<FileHeader> header = journal::decode_header(file);
    if (header) builder.begin_file(*header);
    const std::size_t unread_byte_count =
        header ? journal::decode_file(file, builder) : file.size();
    // The last record is torn if its writer was killed.
    const std::size_t tolerated_byte_count = number == last_number ? 2 * kMaxDatagramBytes : 0;
    if (unread_byte_count > tolerated_byte_count) builder.mark_incomplete();
  }
}

std::vector<FileSeries> list_directory(const std::filesystem::path& directory) try {
  return journal::list_series(directory);
} catch (const std::system_error& error) {
  if (error.code().value() == ENOENT) return {};
  throw CommandError(cli::kExitFailure,
                     std::format("cannot read {}: {}; give --journal the agents' directory",
                                 quote_text(directory.string()), error.code().message()));
}

}  // namespace

History read_latest_job(const std::filesystem::path& directory, const std::string& cluster) {
  const std::vector<FileSeries> all_series = list_directory(directory);
  std::vector<Writer> writers = select_writers(all_series, cluster);
  if (writers.empty()) {
    throw CommandError(
        cli::kExitFailure,
        std::format("{} has no journal{}; give --journal the agents' directory or, if their hosts "
                    "do not share it, run this on the job's first host",
                    quote_text(directory.string()),
                    cluster.empty() ? "" : " of the cluster " + quote_text(cluster)));
  }
  std::uint64_t byte_count = 0;
  for (const Writer& writer : writers) byte_count = std::max(byte_count, writer.series->byte_count);
  HistoryBuilder builder(std::min(byte_count, 4 * kMaxFileBytes) / kMinFailureBytes);
  const auto buffer = std::make_unique_for_overwrite<std::uint8_t[]>(kMaxFileBytes);
  const auto is_of_this_job = [&](const Writer& writer) {
    return std::ranges::any_of(writer.headers,
                               [&](const auto& header) { return builder.knows_agent(header); });
  };
  for (auto next = writers.begin(); next != writers.end();
       next = std::ranges::find_if(writers, is_of_this_job)) {
    read_series(*next->series, {buffer.get(), kMaxFileBytes}, builder);
    writers.erase(next);
  }
  return std::move(builder).finish();
}

}  // namespace rollcall::why
