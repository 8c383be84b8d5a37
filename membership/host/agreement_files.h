#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>

#include "membership/host/kernel_process_monitor.h"
#include "membership/services/config.h"
#include "membership/services/groups/service/group_platform.h"
#include "membership/services/log.h"

namespace rollcall::groups {

// A file next to the socket. Writes go to the page cache, and are never synced.
class FileCheckpoint final : public consensus::Checkpoint {
 public:
  FileCheckpoint(std::string path, agent::Log& log) : path_(std::move(path)), log_(log) {}

  [[nodiscard]] Bytes read_contents() override;
  void append_bytes(ByteView bytes) override;
  void replace_contents(ByteView bytes) override;
  // The first append after the thread has ended installs its file.
  bool start_compaction(const Compactor& compactor) override;
  [[nodiscard]] const std::string& get_path() const { return path_; }
  // Empty unless the last write failed.
  [[nodiscard]] const std::string& get_error() const { return error_; }

 private:
  struct Compaction;

  void finish_compaction();
  void discard_file(int error_number);

  std::string path_;
  agent::Log& log_;
  Descriptor file_;
  std::shared_ptr<Compaction> compaction_;
  // What was appended since the compaction started. Unset if it was cancelled.
  std::optional<Bytes> later_bytes_;
  std::string error_;
};

// The group service's files, clock and process watches on Linux.
class HostGroupPlatform final : public GroupPlatform {
 public:
  HostGroupPlatform(const agent::Config& config, agent::Log& log,
                    workers::KernelProcessMonitor::Poller poller);
  ~HostGroupPlatform() override;
  HostGroupPlatform(const HostGroupPlatform&) = delete;
  HostGroupPlatform& operator=(const HostGroupPlatform&) = delete;

  void attach_service(std::uint64_t fingerprint, Callbacks callbacks) override;
  consensus::Checkpoint& get_log_checkpoint() override { return log_checkpoint_; }
  consensus::Checkpoint& get_worker_checkpoint() override { return worker_checkpoint_; }
  [[nodiscard]] StorageStatus get_storage_status() const override;
  [[nodiscard]] std::string get_boot_id() const override;
  [[nodiscard]] Duration read_boot_clock() const override;
  void watch_holder(std::uint64_t claim_id, std::uint32_t pid) override;
  void unwatch_holder(std::uint64_t claim_id) override;

  [[nodiscard]] std::expected<Bytes, std::string> read_record() override;
  // On a thread, since the state directory may be on a shared file system.
  void start_write(Bytes bytes) override;

 private:
  struct WriteResult;

  void launch_writer();
  void handle_write_result();

  const agent::Config& config_;
  agent::Log& log_;
  workers::KernelProcessMonitor::Poller poller_;
  Callbacks callbacks_;
  FileCheckpoint log_checkpoint_;
  FileCheckpoint worker_checkpoint_;
  std::map<std::uint64_t, Descriptor> holders_;  // pidfds, by claim

  std::filesystem::path state_file_;
  Bytes pending_contents_;
  std::shared_ptr<WriteResult> write_result_;
  std::string state_error_;
};

}  // namespace rollcall::groups
