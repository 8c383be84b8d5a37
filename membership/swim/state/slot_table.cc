#include "membership/swim/state/slot_table.h"

#include <algorithm>

namespace rollcall::swim {

const SlotTable::SlotEntry* SlotTable::find(std::uint16_t slot) const {
  const auto found = std::ranges::find_last(entries_, slot, &SlotEntry::slot);
  return found.empty() ? nullptr : &found.front();
}

std::span<const SlotTable::SlotEntry> SlotTable::get_entries_after(std::uint32_t version) const {
  return {std::ranges::upper_bound(entries_, version, {}, &SlotEntry::version), entries_.end()};
}

bool SlotTable::store_entry(SlotEntry entry) {
  if (entry.version <= watermark_) return false;
  const auto existing = std::ranges::find(entries_, entry.slot, &SlotEntry::slot);
  if (existing != entries_.end() && existing->version >= entry.version) {
    if (existing->version == entry.version)
      existing->previous_version = std::min(existing->previous_version, entry.previous_version);
    raise_watermark();
    return false;
  }
  const bool overwrites = existing != entries_.end();
  const auto old_index = existing - entries_.begin();
  const auto insertion_point =
      std::ranges::upper_bound(entries_, entry.version, {}, &SlotEntry::version);
  entries_.insert(insertion_point, std::move(entry));
  if (overwrites) {
    const auto old_entry = entries_.begin() + old_index;
    SlotEntry& next_entry = *std::next(old_entry);
    if (next_entry.previous_version <= old_entry->version)
      next_entry.previous_version =
          std::min(next_entry.previous_version, old_entry->previous_version);
    entries_.erase(old_entry);
  }
  raise_watermark();
  return true;
}

void SlotTable::raise_watermark() {
  auto entry = std::ranges::upper_bound(entries_, watermark_, {}, &SlotEntry::version);
  for (; entry != entries_.end() && entry->previous_version <= watermark_; ++entry) {
    entry->previous_version = entry == entries_.begin() ? 0 : std::prev(entry)->version;
    watermark_ = entry->version;
  }
}

}  // namespace rollcall::swim
