#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "codec/journal/records.h"
#include "membership/services/journal/journal_store.h"

// A journal's directory has one series of numbered files for each agent that wrote, named
// CLUSTER.ID.NUMBER.journal. These functions block.
namespace rollcall::journal {

using FileTime = std::chrono::sys_time<std::chrono::nanoseconds>;

struct FileSeries {
  std::string name;                                      // CLUSTER.ID
  std::map<std::uint32_t, std::filesystem::path> files;  // by number; never empty
  FileTime modified_at;
  FileTime refreshed_at;  // the latest ctime: of a write, or of SeriesWriter::refresh_file()
  std::uint64_t byte_count = 0;
};

// What the names of all of a cluster's series start with. Two clusters may share it.
std::string make_series_prefix(std::string_view cluster);
std::string make_series_name(const FileHeader& header);
std::string make_file_name(const std::string& series_name, std::uint32_t number);

// The most recently modified first. Ignores other names, links, and files that belong neither to
// this user nor to the directory's owner. Throws std::system_error.
std::vector<FileSeries> list_series(const std::filesystem::path& directory);

struct RetentionLimits {
  std::chrono::seconds max_age = std::chrono::days(30);
  std::uint64_t max_bytes = std::uint64_t{256} << 20;
  std::size_t max_series_count = 3000;
  // A series that was refreshed this recently may be a running agent's, and is exempt.
  std::chrono::nanoseconds refresh_timeout = 6 * JournalStore::kRefreshInterval;
};

// Removes whole series, oldest first, until the directory is within `limits`. Keeps `own_series`.
void remove_old_series(const std::filesystem::path& directory, const std::string& own_series,
                       const RetentionLimits& limits) noexcept;

}  // namespace rollcall::journal
