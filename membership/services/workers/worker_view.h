#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "codec/base/pause_detector.h"
#include "codec/workers/page.h"
#include "membership/services/workers/group_tracker.h"
#include "membership/services/workers/table_index.h"
#include "membership/swim/listener.h"

namespace rollcall::workers {

// The rails that checks report as down for the workers of `node`, as a table rail mask.
// Its networks are not included.
std::uint8_t get_down_rails(const NodeRecord& node);
// The table rail mask of the `local_networks` that lead to those of `networks` that are down.
std::uint8_t get_down_networks(std::span<const NetworkRail> local_networks,
                               std::span<const NetworkRail> networks);

// Builds a member from `record` alone, ignoring the status of `node`.
local::Member make_base_member(std::string_view node, const WorkerRecord& record);

// All workers in the cluster. A worker's effective status combines its record with its node's
// status. The shared table is updated before the corresponding event is emitted.
class WorkerView {
 public:
  WorkerView(std::string local_name, TableIndex& index, EventCallback emit,
             agent::WallClock wall_clock);

  void on_node_change(swim::Change change, const NodeRecord& node, Instant now);
  void set_isolated(bool isolated, Instant now);

  // Applies a remote page. A new worker that ended after `agent_start_time` (cluster clock) has
  // `is_recent` set: it emits kJoined before its exit event. Earlier exits emit no kJoined.
  // Returns false if a live worker ended, and its outcome can no longer be learned.
  bool apply_page(std::string_view owner, std::uint16_t slot, std::uint32_t version, Page page,
                  Duration agent_start_time, Instant now);
  void apply_local_record(const WorkerRecord& record, bool is_recent, Instant now);
  void remove_local_record(const WorkerRecord& record, Instant now);

  // Hides `instance` while it is not live, even if its record has not arrived yet.
  void forget_worker(std::string_view name, std::uint64_t instance);

  [[nodiscard]] Instant get_next_deadline() const;
  void run_timers(Instant now);

  [[nodiscard]] std::optional<local::Member> find_member(std::string_view name) const;
  // The latest instance of the worker with the full name `name`, or null.
  [[nodiscard]] const WorkerRecord* find_record(std::string_view name) const;
  void list_workers(std::string_view node, const MemberVisitor& visitor) const;
  [[nodiscard]] local::StateCounts get_state_counts() const;
  [[nodiscard]] std::uint32_t get_next_rank_version(const WorkerRecord& record) const {
    return record.rank ? index_.get_next_version(make_rank_key(record)) : 0;
  }
  [[nodiscard]] std::size_t get_live_count() const { return live_count_; }
  [[nodiscard]] bool has_table_capacity() const { return index_.has_capacity(); }
  [[nodiscard]] std::size_t get_node_count() const { return nodes_.size(); }
  [[nodiscard]] const GroupTracker& get_groups() const { return groups_; }

 private:
  // A record, with the slot and version that it was read from.
  struct RecordUpdate {
    WorkerRecord record;
    std::uint32_t version = 0;
    std::uint16_t slot = 0;
    bool is_recent = false;
  };

  struct Worker {
    WorkerRecord record;
    local::WallTime since;
    Instant orphan_deadline = kNever;  // set while no agent publishes the worker
    std::uint32_t version = 0;
    std::uint16_t slot = 0;
    Status effective_status{State::kMissing};
    bool in_slot_table = true;  // published by the current generation, which removes it later
    bool hidden = false;
  };

  struct Node {
    std::string name;
    std::uint64_t position = 0;  // on the ring
    Generation generation{};
    Status status;
    Duration stall_after{};
    Instant orphan_deadline = kNever;  // for its workers; set once its agent exits
    std::uint8_t rails_down = 0;
    bool dropped = false;
    std::vector<NetworkRail> down_networks;
    std::vector<Worker> workers;                 // sorted by name
    std::vector<RecordUpdate> deferred_updates;  // until the name's previous instance ends

    // The lower bound of the name `worker` in `workers`.
    [[nodiscard]] std::size_t find_insert_index(std::string_view worker) const;
    [[nodiscard]] std::optional<std::size_t> find_worker(std::string_view worker) const;
  };

  // Both are null if no worker has the full name `name`.
  [[nodiscard]] std::pair<const Node*, const Worker*> find_worker(std::string_view name) const;
  void publish_status(const Node& node, table::Handle handle, Status status,
                      std::uint32_t rank_version = 0);
  void publish_node(Node& node, Instant now);
  void publish_all(Instant now);
  void mark_orphaned(Node& node, Instant now);
  [[nodiscard]] Instant get_next_poll_time() const;
  void detect_pause(Instant now);
  void postpone_deadlines(Instant until);

  // In worker_view_updates.cc: resolves which instance owns each name.
  void apply_update(Node& node, RecordUpdate update, Instant now);
  void add_worker(Node& node, Worker& worker, RecordUpdate update, Instant now);
  void update_worker(Node& node, Worker& worker, RecordUpdate update, Instant now);
  void update_aliases(Node& node, Worker& worker, const WorkerRecord& record, Instant now);
  void mark_unpublished(Node& node, Worker& worker, const WorkerRecord* exit_stub, Instant now);
  void release_worker(const Node& node, const Worker& worker, Instant now);
  void evict_expired_workers(Node& node, Instant now);

  [[nodiscard]] static Status compute_status(const Node& node, const Worker& worker, Instant now);
  // Publishes the effective status. Emits `fallback_event` if the state is unchanged.
  void refresh_status(const Node& node, Worker& worker,
                      std::optional<local::EventType> fallback_event, Instant now);
  void emit_event(local::EventType type, const Node& node, const Worker& worker) const;
  [[nodiscard]] static local::Member make_member(const Node& node, const Worker& worker);

  std::string local_name_;
  std::vector<NetworkRail> local_networks_;
  TableIndex& index_;
  EventCallback emit_;
  agent::WallClock wall_clock_;
  GroupTracker groups_{index_, emit_, wall_clock_};
  std::map<std::string, Node, std::less<>> nodes_;
  std::multimap<Instant, std::string> orphan_deadlines_;  // node names by orphan deadline
  std::deque<table::Handle> forgotten_;
  PauseDetector pauses_{std::chrono::milliseconds(200)};
  Instant next_sweep_{};
  std::uint32_t local_version_ = 0;
  std::size_t live_count_ = 0;
};

}  // namespace rollcall::workers
