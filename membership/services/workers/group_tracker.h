#pragma once

#include <flat_map>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "codec/local/event.h"
#include "codec/local/status_report.h"
#include "codec/workers/record.h"
#include "membership/services/platform.h"
#include "membership/services/workers/table_index.h"
#include "membership/services/workers/worker_source.h"

namespace rollcall::workers {

using EventCallback = std::function<void(local::EventType, const local::Member&)>;

// Tracks the groups of the workers in the view, and their missing (never registered) ranks. A group
// exists while the view has one of its workers, and is live while one of them is.
class GroupTracker {
 public:
  GroupTracker(TableIndex& index, const EventCallback& emit, const agent::WallClock& wall_clock)
      : index_(index), emit_(emit), wall_clock_(wall_clock) {}

  // Whether the missing ranks that `record` would add to its group fit within kMaxMissingRanks.
  [[nodiscard]] bool has_capacity_for(const WorkerRecord& record) const;

  // Call when a worker enters or leaves the view. No-ops if `record` has no group. `node` is the
  // ring position of its node.
  void add_worker(const WorkerRecord& record, std::uint64_t node, Instant now);
  void remove_worker(const WorkerRecord& record, std::uint64_t node);
  // The worker changed rank: marks `record.rank` as missing again.
  void release_rank(const WorkerRecord& record);
  void adjust_live_count(const WorkerRecord& record, int delta, Instant now);
  void adjust_suspect_count(const WorkerRecord& record, int delta);
  // The worker has left, or has failed for another reason than a hang.
  void record_exit(const WorkerRecord& record, Instant now);

  // The `limit` groups with the most live workers, or all if it is zero.
  [[nodiscard]] std::vector<std::string> list_groups(std::size_t limit) const;
  // The ring positions of the nodes that have a worker of `group` in the view, in ascending order.
  [[nodiscard]] std::span<const std::uint64_t> list_nodes(std::string_view group) const;
  // Whether `group` has a suspect worker, or a missing rank that may yet register.
  [[nodiscard]] bool has_unobservable_workers(std::string_view group) const;
  [[nodiscard]] Instant get_last_exit_time(std::string_view group) const;

  // Whether to retain the worker's status: it is a rank of a group that was live after `cutoff`.
  [[nodiscard]] bool should_retain(const WorkerRecord& record, Instant cutoff) const;

  // That of the group's latest worker.
  [[nodiscard]] Duration get_launch_timeout(std::string_view group) const;

  // Launch timeouts are suspended while `isolated`: this node receives no registrations.
  void set_isolated(bool isolated, Instant now);
  // Extends every launch deadline to at least `until`.
  void postpone_deadlines(Instant until);

  void publish_all();

  [[nodiscard]] Instant get_next_deadline() const { return isolated_ ? kNever : next_deadline_; }
  void run_timers(Instant now);

  // Implements WorkerSource::list_missing_ranks.
  [[nodiscard]] std::optional<GroupRank> list_missing_ranks(const GroupRank& from,
                                                            const MemberVisitor& visitor) const;
  void count_missing_ranks(local::StateCounts& counts) const;

 private:
  struct Group {
    std::string name;
    std::uint32_t size = 0;
    std::size_t worker_count = 0;
    std::size_t live_count = 0;
    Instant last_live_at = Instant::min();
    std::size_t suspect_count = 0;
    Instant last_exit_at = kDistantPast;
    std::flat_map<std::uint64_t, std::uint32_t> worker_counts_by_node;
    std::vector<bool> seen;

    Duration launch_timeout{};
    Duration latest_launch_timeout{};
    Instant launch_deadline = kNever;
    bool timed_out = false;
    // Missing ranks are published, and failed, in batches. These are exclusive rank bounds.
    std::uint32_t published_end = 0;
    std::uint32_t failed_end = 0;
    Instant next_batch_at{};
    local::WallTime missing_since;
    local::WallTime failed_since;
  };

  Group* find_group(const WorkerRecord& record);
  void extend_ranks(Group& group, std::size_t rank_count);
  void set_group_size(Group& group, const Profile& profile, Instant now);
  void publish_group(const Group& group);
  void emit_batch(Group& group, std::uint32_t& cursor);
  void schedule_group(const Group& group);
  static local::Member make_missing_member(const Group& group, Rank rank);

  TableIndex& index_;
  const EventCallback& emit_;
  const agent::WallClock& wall_clock_;
  std::map<std::string, Group, std::less<>> groups_;
  std::size_t missing_rank_count_ = 0;
  Instant next_deadline_ = kNever;
  bool isolated_ = false;
};

}  // namespace rollcall::workers
