// WorkerView: insertion, update and removal of records.

#include <algorithm>
#include <utility>

#include "membership/services/workers/validation.h"
#include "membership/services/workers/worker_view.h"

namespace rollcall::workers {

using local::EventType;
using table::Handle;

bool WorkerView::apply_page(std::string_view owner, std::uint16_t slot, std::uint32_t version,
                            Page page, Duration agent_start_time, Instant now) {
  detect_pause(now);
  const auto found = nodes_.find(owner);
  if (found == nodes_.end()) return true;
  Node& node = found->second;

  bool any_removed = false;
  bool is_complete = true;
  for (Worker& worker : node.workers) {
    if (!worker.in_slot_table || worker.slot != slot) continue;
    const auto record =
        std::ranges::find(page.records, worker.record.instance, &WorkerRecord::instance);
    const bool is_listed = record != page.records.end();
    if (is_listed && !(record->is_stub() && record->has_ended())) continue;
    is_complete = is_complete && (is_listed || !worker.effective_status.is_live());
    mark_unpublished(node, worker, is_listed ? &*record : nullptr, now);
    any_removed = true;
  }
  std::erase_if(node.deferred_updates,
                [slot](const RecordUpdate& deferred) { return deferred.slot == slot; });
  for (WorkerRecord& record : page.records) {
    if (record.is_stub()) continue;
    const auto agent_start_us =
        std::chrono::floor<std::chrono::microseconds>(agent_start_time).count();
    const bool is_recent = std::cmp_greater_equal(record.end_time_us, agent_start_us);
    apply_update(node, {std::move(record), version, slot, is_recent}, now);
  }
  std::vector<RecordUpdate> deferred_updates = std::exchange(node.deferred_updates, {});
  std::ranges::sort(deferred_updates, {},
                    [](const RecordUpdate& deferred) { return deferred.record.instance; });
  for (RecordUpdate& update : deferred_updates) apply_update(node, std::move(update), now);
  if (any_removed) evict_expired_workers(node, now);
  return is_complete;
}

void WorkerView::apply_local_record(const WorkerRecord& record, bool is_recent, Instant now) {
  apply_update(nodes_.at(local_name_),
               {.record = record, .version = ++local_version_, .is_recent = is_recent}, now);
}

void WorkerView::remove_local_record(const WorkerRecord& record, Instant now) {
  Node& node = nodes_.at(local_name_);
  const std::optional<std::size_t> position = node.find_worker(record.name);
  if (!position || node.workers[*position].record.instance != record.instance) return;
  mark_unpublished(node, node.workers[*position], nullptr, now);
  evict_expired_workers(node, now);
}

// Pages arrive in any order, but each instance of a name must end before the next one joins.
void WorkerView::apply_update(Node& node, RecordUpdate update, Instant now) {
  const WorkerRecord& record = update.record;
  // Reporting a superseded instance now would trigger failure handlers against its successor.
  const bool is_obsolete = record.superseded && !update.is_recent;
  const auto position = node.workers.begin() + std::ptrdiff_t(node.find_insert_index(record.name));
  if (position == node.workers.end() || position->record.name != record.name) {
    if (is_obsolete) return;
    return add_worker(node, *node.workers.emplace(position), std::move(update), now);
  }
  Worker& holder = *position;
  const bool is_newer_version = !holder.in_slot_table || update.version >= holder.version;
  if (holder.record.instance == record.instance) {
    if (is_newer_version) update_worker(node, holder, std::move(update), now);
    return;
  }
  if (is_obsolete) return;
  if (record.instance < holder.record.instance && (record.has_ended() || !is_newer_version)) return;
  if (holder.in_slot_table && !holder.record.has_ended())
    return node.deferred_updates.push_back(std::move(update));

  holder.orphan_deadline = std::min(holder.orphan_deadline, now);
  refresh_status(node, holder, std::nullopt, now);
  const Worker predecessor = std::exchange(holder, {});
  add_worker(node, holder, std::move(update), now);
  release_worker(node, predecessor, now);
}

void WorkerView::add_worker(Node& node, Worker& worker, RecordUpdate update, Instant now) {
  worker = {.record = std::move(update.record),
            .orphan_deadline = node.orphan_deadline,
            .version = update.version,
            .slot = update.slot};
  worker.hidden = std::ranges::count(forgotten_, compute_handle(node.name, worker.record)) != 0;
  groups_.add_worker(worker.record, node.position, now);
  if (update.is_recent && !worker.record.status.is_live() &&
      worker.record.status.reason != Reason::kLaunchFailed) {
    Worker joined_worker = worker;
    joined_worker.effective_status = {};
    joined_worker.since = wall_clock_();
    joined_worker.record.exit_status = {};
    emit_event(EventType::kJoined, node, joined_worker);
  }
  refresh_status(node, worker, std::nullopt, now);
}

void WorkerView::update_worker(Node& node, Worker& worker, RecordUpdate update, Instant now) {
  worker.version = update.version;
  worker.slot = update.slot;
  worker.in_slot_table = true;
  const bool was_orphan = std::exchange(worker.orphan_deadline, node.orphan_deadline) != kNever;
  WorkerRecord& record = update.record;
  if (worker.record.has_ended() && worker.record.status != record.status) return;  // final
  if (worker.record == record) {
    worker.record.profile = std::move(record.profile);  // shared with the rest of its page
    if (was_orphan) refresh_status(node, worker, std::nullopt, now);
    return;
  }

  update_aliases(node, worker, record, now);
  const auto get_attributes = [](const WorkerRecord& source) {
    return std::tie(source.epid, source.pid, source.rank, source.profile->group,
                    source.profile->tags);
  };
  const bool attributes_changed = record.status.is_live()
                                      ? get_attributes(record) != get_attributes(worker.record)
                                      : record.has_exited && !worker.record.has_exited;
  if (attributes_changed && record.has_exited) groups_.record_exit(record, now);
  worker.record = std::move(record);
  refresh_status(node, worker, attributes_changed ? EventType::kUpdated : EventType::kAmended, now);
}

// Releases the aliases and the group membership that `record` no longer has.
void WorkerView::update_aliases(Node& node, Worker& worker, const WorkerRecord& record,
                                Instant now) {
  const WorkerRecord& old = worker.record;
  const Handle handle = compute_handle(node.name, old);
  if (old.epid != record.epid) {
    if (old.epid != 0) index_.release_alias(make_epid_key(old), handle);
    if (record.epid != 0) index_.claim_alias(make_epid_key(record), handle, true);
  }
  const bool moved = old.rank != record.rank || old.profile->group != record.profile->group;
  if (!moved && old.profile->group_size == record.profile->group_size) return;
  if (moved && old.rank && index_.release_alias(make_rank_key(old), handle))
    groups_.release_rank(old);
  index_.on_rank_change(old);
  groups_.add_worker(record, node.position, now);
  if (worker.effective_status.is_live()) {
    groups_.adjust_live_count(record, +1, now);
    groups_.adjust_live_count(old, -1, now);
  }
  if (worker.effective_status.state == State::kSuspect) {
    groups_.adjust_suspect_count(record, +1);
    groups_.adjust_suspect_count(old, -1);
  }
  groups_.remove_worker(old, node.position);
}

// Only ended workers are unpublished, so removal implies an exit missed during a partition.
void WorkerView::mark_unpublished(Node& node, Worker& worker, const WorkerRecord* exit_stub,
                                  Instant now) {
  worker.in_slot_table = false;
  worker.orphan_deadline = now - kRetention;
  if (worker.record.has_ended()) return;
  if (exit_stub != nullptr) {
    worker.record.status = exit_stub->status;
    worker.record.mark_ended(exit_stub->status, exit_stub->exit_status);
  } else {
    worker.record.mark_exited({});
  }
  refresh_status(node, worker, worker.record.has_exited ? EventType::kUpdated : EventType::kAmended,
                 now);
}

void WorkerView::release_worker(const Node& node, const Worker& worker, Instant now) {
  const Handle handle = compute_handle(node.name, worker.record);
  if (worker.record.rank) index_.freeze_alias(make_rank_key(worker.record), handle);
  index_.on_rank_change(worker.record);
  index_.add_tombstone(handle, make_epid_key(worker.record), now);
  groups_.remove_worker(worker.record, node.position);
}

void WorkerView::evict_expired_workers(Node& node, Instant now) {
  const auto removed = std::ranges::remove_if(node.workers, [&](const Worker& worker) {
    if (worker.in_slot_table || worker.orphan_deadline > now - kRetention ||
        groups_.should_retain(worker.record, now)) {
      return false;
    }
    emit_event(EventType::kDropped, node, worker);
    release_worker(node, worker, now);
    return true;
  });
  node.workers.erase(removed.begin(), removed.end());
  if (node.workers.size() <= node.workers.capacity() / 4) node.workers.shrink_to_fit();
}

}  // namespace rollcall::workers
