#include "membership/services/workers/group_tracker.h"

#include <algorithm>
#include <ranges>

#include "codec/text/duration.h"
#include "membership/services/workers/validation.h"

namespace rollcall::workers {
namespace {

using local::EventType;
using namespace std::chrono_literals;

constexpr std::uint32_t kBatchSize = 1024;
constexpr Duration kBatchInterval = 5ms;
// Most ranks of a large group register soon; publishing each as missing would triple the events.
constexpr Duration kLargeGroupDelay = 3s;

Status get_missing_status(bool timed_out) {
  return timed_out ? Status{State::kFailed, Reason::kLaunchFailed} : Status{State::kMissing};
}

}  // namespace

GroupTracker::Group* GroupTracker::find_group(const WorkerRecord& record) {
  const auto found = groups_.find(record.profile->group);
  return found == groups_.end() ? nullptr : &found->second;
}

bool GroupTracker::has_capacity_for(const WorkerRecord& record) const {
  const auto found = groups_.find(record.profile->group);
  const std::size_t current_size = found == groups_.end() ? 0 : found->second.seen.size();
  const std::size_t required_size =
      std::max(record.profile->group_size, record.rank.value_or(Rank{}).get_value());
  return required_size <= current_size ||
         missing_rank_count_ + required_size - current_size <= kMaxMissingRanks;
}

void GroupTracker::extend_ranks(Group& group, std::size_t rank_count) {
  if (rank_count <= group.seen.size()) return;
  missing_rank_count_ += rank_count - group.seen.size();
  group.seen.resize(rank_count);
}

void GroupTracker::add_worker(const WorkerRecord& record, std::uint64_t node, Instant now) {
  const Profile& profile = *record.profile;
  if (profile.group.empty()) return;
  Group& group = groups_[profile.group];
  if (group.worker_count++ == 0) group.name = profile.group;
  ++group.worker_counts_by_node[node];
  if (record.rank) {
    const Rank rank = *record.rank;
    extend_ranks(group, rank + 1);
    const bool was_missing = !group.seen[rank];
    group.seen[rank] = true;
    missing_rank_count_ -= std::size_t{was_missing};
    if (was_missing && rank < group.published_end)
      emit_(EventType::kDropped, make_missing_member(group, rank));
  }
  if (profile.group_size != 0)
    group.latest_launch_timeout = std::chrono::milliseconds(profile.launch_timeout_ms);
  if (profile.group_size > group.size) set_group_size(group, profile, now);
}

void GroupTracker::set_group_size(Group& group, const Profile& profile, Instant now) {
  group.size = profile.group_size;
  extend_ranks(group, group.size);
  group.launch_timeout = std::chrono::milliseconds(profile.launch_timeout_ms);
  group.launch_deadline = now + group.launch_timeout;
  group.timed_out = false;
  group.missing_since = wall_clock_();
  publish_group(group);
  if (group.size <= kBatchSize) emit_batch(group, group.published_end);
  group.next_batch_at = now + kLargeGroupDelay;
  schedule_group(group);
}

void GroupTracker::remove_worker(const WorkerRecord& record, std::uint64_t node) {
  Group* group = find_group(record);
  if (group == nullptr) return;
  if (--group->worker_counts_by_node.at(node) == 0) group->worker_counts_by_node.erase(node);
  if (--group->worker_count > 0) return;
  const table::Key key = table::make_group_key(group->name);
  index_.erase(key);
  for (Rank rank; rank < group->seen.size(); ++rank) {
    if (group->seen[rank]) {
      index_.erase(table::make_rank_key(key, rank));
      index_.on_rank_change(key, rank);
    } else {
      --missing_rank_count_;
      if (rank < group->published_end)
        emit_(EventType::kDropped, make_missing_member(*group, rank));
    }
  }
  groups_.erase(record.profile->group);
}

void GroupTracker::release_rank(const WorkerRecord& record) {
  Group* group = find_group(record);
  if (group == nullptr || !record.rank) return;
  const Rank rank = *record.rank;
  missing_rank_count_ += std::size_t{group->seen[rank]};
  group->seen[rank] = false;
  if (rank >= group->published_end) return;
  emit_(rank < group->failed_end ? EventType::kFailed : EventType::kAmended,
        make_missing_member(*group, rank));
}

void GroupTracker::adjust_live_count(const WorkerRecord& record, int delta, Instant now) {
  if (Group* group = find_group(record)) {
    group->live_count += delta;
    group->last_live_at = now;
  }
}

void GroupTracker::adjust_suspect_count(const WorkerRecord& record, int delta) {
  if (Group* group = find_group(record)) group->suspect_count += delta;
}

void GroupTracker::record_exit(const WorkerRecord& record, Instant now) {
  if (Group* group = find_group(record)) group->last_exit_at = now;
}

std::vector<std::string> GroupTracker::list_groups(std::size_t limit) const {
  std::vector<const Group*> sorted;
  sorted.reserve(groups_.size());
  for (const auto& [name, group] : groups_) sorted.push_back(&group);
  std::ranges::stable_sort(sorted, std::greater(), &Group::live_count);
  if (limit != 0 && sorted.size() > limit) sorted.resize(limit);
  return {std::from_range, sorted | std::views::transform(&Group::name)};
}

std::span<const std::uint64_t> GroupTracker::list_nodes(std::string_view group) const {
  const auto found = groups_.find(group);
  if (found == groups_.end()) return {};
  return found->second.worker_counts_by_node.keys();
}

bool GroupTracker::has_unobservable_workers(std::string_view group) const {
  const auto found = groups_.find(group);
  if (found == groups_.end()) return false;
  const Group& entry = found->second;
  return entry.suspect_count > 0 ||
         (!entry.timed_out &&
          std::ranges::contains(entry.seen | std::views::take(entry.size), false));
}

Instant GroupTracker::get_last_exit_time(std::string_view group) const {
  const auto found = groups_.find(group);
  return found == groups_.end() ? kDistantPast : found->second.last_exit_at;
}

bool GroupTracker::should_retain(const WorkerRecord& record, Instant cutoff) const {
  const auto found = groups_.find(record.profile->group);
  return record.rank && found != groups_.end() &&
         (found->second.live_count > 0 || found->second.last_live_at > cutoff);
}

Duration GroupTracker::get_launch_timeout(std::string_view group) const {
  const auto found = groups_.find(group);
  return found != groups_.end() && found->second.size != 0 ? found->second.latest_launch_timeout
                                                           : kDefaultLaunchTimeout;
}

void GroupTracker::set_isolated(bool isolated, Instant now) {
  isolated_ = isolated;
  for (auto& [name, group] : groups_) {
    if (group.size != 0 && !group.timed_out) group.launch_deadline = now + group.launch_timeout;
  }
}

void GroupTracker::postpone_deadlines(Instant until) {
  for (auto& [name, group] : groups_) {
    group.launch_deadline = std::max(group.launch_deadline, until);
  }
}

void GroupTracker::publish_group(const Group& group) {
  const Status status = get_missing_status(group.timed_out);
  index_.publish_entry(
      table::make_group_key(group.name),
      {.size_or_version = group.size, .state = status.state, .reason = status.reason});
}

void GroupTracker::publish_all() {
  for (const auto& [name, group] : groups_) {
    if (group.size != 0) publish_group(group);
  }
}

void GroupTracker::emit_batch(Group& group, std::uint32_t& cursor) {
  for (std::uint32_t emitted_count = 0; cursor < group.size && emitted_count < kBatchSize;) {
    const Rank rank(cursor++);
    group.published_end = std::max(group.published_end, cursor);
    if (group.seen[rank]) continue;
    emit_(group.timed_out ? EventType::kFailed : EventType::kAmended,
          make_missing_member(group, rank));
    ++emitted_count;
  }
}

void GroupTracker::schedule_group(const Group& group) {
  if (!group.timed_out) next_deadline_ = std::min(next_deadline_, group.launch_deadline);
  if ((group.timed_out ? group.failed_end : group.published_end) < group.size) {
    next_deadline_ = std::min(next_deadline_, group.next_batch_at);
  }
}

void GroupTracker::run_timers(Instant now) {
  if (now < get_next_deadline()) return;
  next_deadline_ = kNever;
  for (auto& [name, group] : groups_) {
    if (!group.timed_out && now >= group.launch_deadline) {
      group.timed_out = true;
      group.failed_since = wall_clock_();
      group.next_batch_at = now;
      publish_group(group);
    }
    if (now >= group.next_batch_at) {
      emit_batch(group, group.timed_out ? group.failed_end : group.published_end);
      group.next_batch_at = now + kBatchInterval;
    }
    schedule_group(group);
  }
}

local::Member GroupTracker::make_missing_member(const Group& group, Rank rank) {
  const bool failed = rank < group.failed_end;
  return {.name = "?/" + group.name + "." + std::to_string(rank),
          .kind = local::Kind::kWorker,
          .status = get_missing_status(failed),
          .since = failed ? group.failed_since : group.missing_since,
          .on_roster = true,
          .detail = failed ? "not seen within " + format_duration(group.launch_timeout) : "",
          .group = group.name,
          .rank = rank};
}

std::optional<GroupRank> GroupTracker::list_missing_ranks(const GroupRank& from,
                                                          const MemberVisitor& visitor) const {
  std::uint32_t listed_count = 0;
  for (auto entry = groups_.lower_bound(from.group); entry != groups_.end(); ++entry) {
    const auto& [name, group] = *entry;
    for (Rank rank = name == from.group ? from.rank : Rank{}; rank < group.published_end; ++rank) {
      if (group.seen[rank]) continue;
      if (listed_count++ == kBatchSize) return GroupRank{name, rank};
      visitor(make_missing_member(group, rank));
    }
  }
  return std::nullopt;
}

void GroupTracker::count_missing_ranks(local::StateCounts& counts) const {
  for (const auto& [name, group] : groups_) {
    for (Rank rank; rank < group.published_end; ++rank) {
      if (!group.seen[rank])
        ++counts.at(std::size_t(get_missing_status(rank < group.failed_end).state));
    }
  }
}

}  // namespace rollcall::workers
