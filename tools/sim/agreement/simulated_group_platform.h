#pragma once

#include <map>

#include "membership/services/groups/service/group_platform.h"

namespace rollcall::sim {

// The agreement files of one host, which outlive its agent.
struct AgreementFiles {
  std::uint32_t boot_count = 0;
  Bytes log_checkpoint;
  Bytes worker_checkpoint;
  std::map<std::uint64_t, Bytes> state_files;  // on disk, by fingerprint
  bool is_disk_hung = false;
  bool is_state_file_unreadable = false;
  Duration boot_clock_lead{};  // over the time that the agent's loop has read

  // The checkpoints stay, as they would in a /tmp on disk: the boot id must invalidate them.
  void reboot_host() { ++boot_count; }
};

class MemoryCheckpoint final : public consensus::Checkpoint {
 public:
  explicit MemoryCheckpoint(Bytes& contents) : contents_(contents) {}

  [[nodiscard]] Bytes read_contents() override { return contents_; }
  void append_bytes(ByteView bytes) override { contents_.append_range(bytes); }
  void replace_contents(ByteView bytes) override { contents_.assign_range(bytes); }

 private:
  Bytes& contents_;
};

// One agent's GroupPlatform, on virtual time.
class SimulatedGroupPlatform final : public groups::GroupPlatform {
 public:
  struct Process {
    std::function<Instant()> get_local_time;
    // Runs the action inside the agent after the delay, if the agent still exists.
    std::function<void(Duration, std::function<void(Instant)>)> schedule_call;
    std::function<bool(std::uint32_t pid)> has_exited;
  };

  SimulatedGroupPlatform(AgreementFiles& files, Process process, std::uint64_t seed)
      : files_(files), process_(std::move(process)), seed_(seed) {}

  // Call it inside the agent when any process has ended.
  void report_exits(Instant now);

  void attach_service(std::uint64_t fingerprint, Callbacks callbacks) override;
  consensus::Checkpoint& get_log_checkpoint() override { return log_checkpoint_; }
  consensus::Checkpoint& get_worker_checkpoint() override { return worker_checkpoint_; }
  [[nodiscard]] groups::StorageStatus get_storage_status() const override {
    return {"state-file", "log-checkpoint"};
  }
  [[nodiscard]] std::string get_boot_id() const override {
    return std::to_string(files_.boot_count);
  }
  [[nodiscard]] Duration read_boot_clock() const override {
    return process_.get_local_time().time_since_epoch() + files_.boot_clock_lead;
  }
  void watch_holder(std::uint64_t claim_id, std::uint32_t pid) override {
    holders_[claim_id] = pid;
  }
  void unwatch_holder(std::uint64_t claim_id) override { holders_.erase(claim_id); }
  [[nodiscard]] std::expected<Bytes, std::string> read_record() override;
  void start_write(Bytes bytes) override;

 private:
  AgreementFiles& files_;
  Process process_;
  std::uint64_t seed_;
  MemoryCheckpoint log_checkpoint_{files_.log_checkpoint};
  MemoryCheckpoint worker_checkpoint_{files_.worker_checkpoint};
  std::uint64_t fingerprint_ = 0;
  Callbacks callbacks_;
  std::map<std::uint64_t, std::uint32_t> holders_;
};

}  // namespace rollcall::sim
