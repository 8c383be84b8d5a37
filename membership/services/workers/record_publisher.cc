#include "membership/services/workers/record_publisher.h"

#include <algorithm>

#include "membership/services/workers/validation.h"

namespace rollcall::workers {
namespace {

using namespace std::chrono_literals;

// Fill limit for new records: reserves space for endpoint ids and exit statuses added later.
constexpr std::size_t kFillBytes = 700;
constexpr std::size_t kFillRecords = 50;
constexpr std::size_t kMinRecordBytes = 8;

constexpr std::size_t kMaxExitStubs = 16'384;
// Exit stubs are kept only while all pages together are so few.
constexpr std::size_t kMaxPagesWithStubs = 1000;

// A record uses at most two slots: its own and its stub's.
static_assert(kForgottenSlot + kMaxPagesWithStubs + 2 * (kMaxLiveOnNode + kMaxEndedOnNode + 1) <
              swim::kSlotCount);

Duration get_publish_interval(Priority priority, std::size_t node_count) {
  if (priority == Priority::kHigh) return 1ms;
  return std::clamp<Duration>(500us * node_count, 2ms, 500ms);
}

}  // namespace

std::uint16_t RecordPublisher::find_free_slot() const {
  std::uint16_t slot = kForgottenSlot + 1;
  for (auto used = batches_.lower_bound(slot); used != batches_.end() && used->first == slot;
       ++used) {
    ++slot;
  }
  return slot;
}

void RecordPublisher::mark_dirty(std::uint16_t slot, Priority priority) {
  Batch& batch = batches_.at(slot);
  batch.byte_count = encode_page(batch.page).size();
  Priority& pending_priority = dirty_slots_[slot];
  pending_priority = std::max(pending_priority, priority);
}

bool RecordPublisher::try_append(std::size_t limit, std::uint16_t slot,
                                 const WorkerRecord& record) {
  Batch& batch = batches_.at(slot);
  if (batch.is_dedicated || batch.byte_count + kMinRecordBytes > limit) return false;
  batch.page.records.push_back(record);
  if (encode_page(batch.page).size() <= limit) return true;
  batch.page.records.pop_back();
  return false;
}

std::uint16_t RecordPublisher::append_record(const WorkerRecord& record,
                                             std::uint64_t predecessor) {
  if (const auto predecessor_entry = locations_.find(predecessor);
      predecessor_entry != locations_.end() &&
      try_append(kFillBytes, predecessor_entry->second.slot, record)) {
    return predecessor_entry->second.slot;
  }
  for (const auto& [slot, batch] : batches_) {
    if (slot != kForgottenSlot && batch.page.records.size() < kFillRecords &&
        try_append(kFillBytes, slot, record)) {
      return slot;
    }
  }
  const std::uint16_t slot = find_free_slot();
  batches_[slot].page.records = {record};
  return slot;
}

void RecordPublisher::put_record(const WorkerRecord& record, Priority priority,
                                 std::uint64_t predecessor) {
  const auto found = locations_.find(record.instance);
  if (found == locations_.end()) {
    const std::uint16_t slot = append_record(record, predecessor);
    locations_[record.instance] = {.slot = slot};
    return mark_dirty(slot, priority);
  }
  Location& location = found->second;
  Batch& batch = batches_.at(location.slot);
  WorkerRecord& stored =
      *std::ranges::find(batch.page.records, record.instance, &WorkerRecord::instance);
  stored = record;
  mark_dirty(location.slot, priority);
  if (batch.byte_count <= kMaxSlotBytes) return;

  // Without the stub, a node that receives this page first would treat the worker as ended.
  stored = WorkerRecord::make_stub(record.instance);
  mark_dirty(location.slot, priority);
  location = {.slot = find_free_slot(), .stub_slot = location.slot};
  batches_[location.slot] = {.page = {.records = {record}}, .is_dedicated = true};
  mark_dirty(location.slot, priority);
}

void RecordPublisher::remove_record(std::uint64_t instance) {
  const auto location = locations_.extract(instance);
  if (location.empty()) return;
  for (const std::uint16_t slot : {location.mapped().slot, location.mapped().stub_slot}) {
    if (slot == 0) continue;
    std::erase_if(batches_.at(slot).page.records,
                  [instance](const WorkerRecord& record) { return record.instance == instance; });
    mark_dirty(slot, Priority::kLow);
  }
}

void RecordPublisher::evict_record(const WorkerRecord& record, Instant expires_at) {
  const auto location = locations_.find(record.instance);
  if (location == locations_.end()) return;
  for (const std::uint16_t slot : {location->second.slot, location->second.stub_slot}) {
    if (slot == 0) continue;
    Batch& batch = batches_.at(slot);
    *std::ranges::find(batch.page.records, record.instance, &WorkerRecord::instance) =
        record.make_exit_stub();
    mark_dirty(slot, Priority::kLow);
    // An exit stub is larger than the plain stub that it may replace.
    if (batch.byte_count > kMaxSlotBytes) return remove_record(record.instance);
  }
  exit_stubs_.emplace_back(record.instance, expires_at);
}

void RecordPublisher::expire_stubs(Instant now) {
  const bool has_too_many_pages = batches_.size() > kMaxPagesWithStubs;
  while (!exit_stubs_.empty() && (has_too_many_pages || exit_stubs_.size() > kMaxExitStubs ||
                                  exit_stubs_.front().second <= now)) {
    remove_record(exit_stubs_.front().first);
    exit_stubs_.pop_front();
  }
}

void RecordPublisher::put_forgotten(const std::string& full_name, std::uint64_t instance) {
  Page& page = batches_[kForgottenSlot].page;
  page.records.push_back(
      {.instance = instance, .name = full_name, .profile = std::make_shared<const Profile>()});
  while (encode_page(page).size() > kMaxSlotBytes) page.records.erase(page.records.begin());
  mark_dirty(kForgottenSlot, Priority::kHigh);
}

Instant RecordPublisher::get_next_deadline() const {
  Instant next = kNever;
  for (const auto& [slot, priority] : dirty_slots_) {
    next = std::min(next, not_before_.at(std::size_t(priority)));
  }
  return next;
}

void RecordPublisher::flush_changes(std::size_t node_count, Instant now) {
  const std::array previous_not_before = not_before_;
  publish_count_ += std::erase_if(dirty_slots_, [&](const auto& change) {
    const auto [slot, priority] = change;
    if (now < previous_not_before.at(std::size_t(priority))) return false;
    not_before_.at(std::size_t(priority)) = now + get_publish_interval(priority, node_count);
    const Page& page = batches_.at(slot).page;
    slot_table_.write_slot(
        slot, encode_page(page),
        priority == Priority::kLow ? swim::Urgency::kBulk : swim::Urgency::kUrgent);
    if (page.records.empty()) batches_.erase(slot);
    return true;
  });
}

std::vector<Bytes> RecordPublisher::encode_pages() const {
  std::vector<Bytes> pages;
  for (const auto& [slot, batch] : batches_) {
    if (slot != kForgottenSlot && !batch.page.records.empty())
      pages.push_back(encode_page(batch.page));
  }
  return pages;
}

}  // namespace rollcall::workers
