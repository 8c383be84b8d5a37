#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "membership/swim/state/record_pool.h"

namespace rollcall::swim {

// A replica of one node's slots, with the latest entry received for each.
class SlotTable {
 public:
  struct SlotEntry {
    std::uint32_t version;
    std::uint32_t previous_version;  // versions between this and `version` have been overwritten
    std::uint16_t slot;
    Payload payload;
  };

  // Every entry up to this version is stored or has been overwritten.
  [[nodiscard]] std::uint32_t get_watermark() const { return watermark_; }
  [[nodiscard]] const SlotEntry* find(std::uint16_t slot) const;
  // Sorted by version.
  [[nodiscard]] std::span<const SlotEntry> get_entries_after(std::uint32_t version) const;

  // Returns whether `entry` was new. A duplicate may still close a version gap.
  bool store_entry(SlotEntry entry);

 private:
  void raise_watermark();

  std::vector<SlotEntry> entries_;  // sorted by version
  std::uint32_t watermark_ = 0;
};

}  // namespace rollcall::swim
