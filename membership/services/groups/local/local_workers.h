#pragma once

#include "codec/agreement/stored.h"
#include "membership/services/groups/local/proposer.h"

namespace rollcall::groups {

// One of this node's workers, as the worker service has it.
struct WorkerInfo {
  enum class Health : std::uint8_t { kLive, kFailed, kEnded };  // a hung worker is kFailed

  std::uint64_t instance = 0;
  std::string name;  // without the node's
  std::string group;
  std::uint32_t rank = agreement::kNoRank;
  std::uint32_t group_size = 0;
  Health health{};
};

// A worker's relation to its group, by the applied state.
struct Membership {
  enum class Kind : std::uint8_t {
    kUnknownWorker,
    kEnded,
    kNoGroup,
    kJoining,  // also before the first epoch
    kLimitReached,
    kSizeConflict,
    kWaitingForRank,
    kMember,
    kExcluded,
  };
  Kind kind{};
  std::string_view group_name;
  const agreement::Group* group = nullptr;
  const agreement::Member* member = nullptr;  // if kMember
};

// This node's workers. It alone reports their joins and their ends, by comparing them with the
// state. What it must remember across an agent's restart is in a checkpoint.
class LocalWorkers {
 public:
  struct Worker {
    std::optional<WorkerInfo> info;  // empty until the worker service reports it
    agreement::WorkerRecord record;
    Instant created_at;
    std::weak_ptr<const local::Agree> agree_request;  // alive while it waits
    bool is_record_dirty = false;

    [[nodiscard]] const std::string& get_group() const {
      return info && !info->group.empty() ? info->group : record.spare_group;
    }
  };

  LocalWorkers(const Context& context, consensus::Checkpoint& checkpoint);

  void update_worker(WorkerInfo info, Instant now);
  // Creates the entry if needed, since a request may precede the worker's report. Returns null at
  // the limit. The pointer is valid until collect_commands() or update_worker().
  Worker* get_worker(std::uint64_t instance, Instant now);
  [[nodiscard]] std::map<std::uint64_t, Worker>& get_workers() { return workers_; }
  // Call it after changing `worker.record`, and before acting on the change.
  void save_record(Worker& worker);
  // The same in two steps, so that several records share one write.
  void mark_record_dirty(Worker& worker);
  void save_dirty_records();
  [[nodiscard]] Membership get_membership(const Worker& worker) const;

  // `groups` are those that clients have asked for.
  void collect_commands(const std::set<std::string, std::less<>>& groups, PendingChanges& changes,
                        Instant now);
  // When to call collect_commands() although nothing has changed.
  [[nodiscard]] Instant get_next_deadline() const { return deadline_; }

 private:
  [[nodiscard]] const agreement::Participant* find_participant(const Worker& worker) const;
  std::optional<agreement::NodeCommand> reconcile_worker(Worker& worker, bool is_requested);

  Context context_;
  consensus::Checkpoint& checkpoint_;
  std::map<std::uint64_t, Worker> workers_;
  std::vector<std::uint64_t> dirty_instances_;
  std::size_t remaining_record_count_ = 0;  // to append before the checkpoint is rewritten
  Instant deadline_ = kNever;
};

}  // namespace rollcall::groups
