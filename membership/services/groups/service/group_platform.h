#pragma once

#include <functional>

#include "membership/consensus/interfaces.h"

namespace rollcall::groups {

// Each error is empty, or one line with the cause of a failed write and its fix.
struct StorageStatus {
  std::string state_file_path;
  std::string log_checkpoint_path;
  std::string state_file_error;
  std::vector<std::string> checkpoint_errors;
};

// What the group service needs of the operating system, real or simulated. It outlives the service.
class GroupPlatform : public consensus::DurableFile {
 public:
  // Invoked later, inside Sidecar::run_action.
  struct Callbacks {
    std::function<void()> on_record_synced;
    std::function<void(std::uint64_t claim_id, Instant now)> on_process_exited;
  };

  // Precedes every other call. `fingerprint`, of the expected hosts, selects the durable file.
  virtual void attach_service(std::uint64_t fingerprint, Callbacks callbacks) = 0;

  virtual consensus::Checkpoint& get_log_checkpoint() = 0;
  virtual consensus::Checkpoint& get_worker_checkpoint() = 0;
  [[nodiscard]] virtual StorageStatus get_storage_status() const = 0;

  [[nodiscard]] virtual std::string get_boot_id() const = 0;
  [[nodiscard]] virtual Duration read_boot_clock() const = 0;

  // Does nothing if the process cannot be watched.
  virtual void watch_holder(std::uint64_t claim_id, std::uint32_t pid) = 0;
  virtual void unwatch_holder(std::uint64_t claim_id) = 0;
};

}  // namespace rollcall::groups
