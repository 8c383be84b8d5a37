#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "codec/base/bytes.h"
#include "codec/journal/records.h"
#include "transport/os/descriptor.h"

namespace rollcall::journal {

struct RotationLimits {
  std::size_t max_file_bytes = std::size_t{4} << 20;
  std::size_t max_file_count = 20;  // at least 4
};

// Writes one agent's series of files. Rotation removes the oldest file, except the first one, the
// one with the first failure, and the one after that. Every method blocks.
class SeriesWriter {
 public:
  explicit SeriesWriter(std::filesystem::path directory, RotationLimits limits = {})
      : directory_(std::move(directory)), limits_(limits) {}

  // Returns whether it started a file. Throws std::runtime_error, with "cause; fix"; the next call
  // then overwrites any partial write.
  bool append_frames(const FileHeader& header, ByteView frames, bool has_failure);
  // Flushes the current file to the disk, and closes it until the next append.
  void sync_file();
  // Sets the current file's ctime, which exempts the series from retention. The mtime stays, since
  // it selects the job that `why` reads. A lock would not do: NFS and Lustre may keep it local.
  void refresh_file() const;

  [[nodiscard]] const std::filesystem::path& get_directory() const { return directory_; }
  [[nodiscard]] const std::string& get_series_name() const { return series_name_; }

 private:
  [[nodiscard]] std::filesystem::path get_path(std::uint32_t number) const;
  void prepare_directory() const;
  void start_file(const FileHeader& header);
  void write_bytes(ByteView bytes);
  void remove_excess_files();
  [[noreturn]] void throw_error(const std::string& cause) const;
  [[noreturn]] void throw_system_error() const;

  std::filesystem::path directory_;
  RotationLimits limits_;
  std::string series_name_;
  FileHeader header_;                        // of the current file
  std::vector<std::uint32_t> file_numbers_;  // the last is the current file
  std::optional<std::uint32_t> first_failure_number_;
  Descriptor file_;
  std::size_t file_bytes_ = 0;
};

}  // namespace rollcall::journal
