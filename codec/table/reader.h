#pragma once

#include "codec/table/layout.h"

// Reading the shared table: from any thread, with no lock and no system call.
namespace rollcall::table {

// Returns zero if `key` is absent.
template <std::uint64_t kCells>
inline std::uint64_t lookup_value(const Map<kCells>& map, Key key) {
  key |= kKeyBit;  // a caller's handle may be zero, as is the key of a free cell
  while (true) {
    const MapLayout layout{map.layout.load(std::memory_order_acquire)};
    const Cell& cell = find_cell(map.regions[layout.get_region()], layout.get_mask(), key);
    const bool found = cell.key.load(std::memory_order_acquire) == key;
    const std::uint64_t value = cell.value.load(std::memory_order_acquire);
    if (map.layout.load(std::memory_order_relaxed) == layout.word) return found ? value : 0;
  }
}

// The handle that a rank key or an endpoint id key maps to, or zero.
inline Handle lookup_handle(const Table& table, Key key) {
  const std::uint64_t value = lookup_value(table.members, key);
  return Handle((value & kKeyBit) != 0 ? value : 0);
}

// The result lacks kPresent if `key` is absent.
inline Entry lookup_entry(const Table& table, Key key) {
  const std::uint64_t value = lookup_value(table.members, key);
  return Entry::from_word((value & kKeyBit) != 0 ? lookup_value(table.members, value) : value);
}

inline Entry lookup_rank_entry(const Table& table, Key group, Rank rank) {
  const Entry rank_entry = lookup_entry(table, make_rank_key(group, rank));
  if (rank_entry.has_flag(Entry::kPresent)) return rank_entry;
  const Entry missing_ranks = Entry::from_word(lookup_value(table.members, group));
  const bool is_missing =
      rank < missing_ranks.size_or_version && !table.incomplete.load(std::memory_order_acquire);
  return is_missing ? missing_ranks : Entry{};
}

// A faster lookup_rank_entry that guarantees only the fields of a CompactEntry.
inline Entry lookup_compact_rank_entry(const Table& table, Key group, Rank rank) {
  const std::uint64_t word = lookup_value(table.ranks, CompactEntry::get_word_key(group, rank));
  const CompactEntry compact{std::uint8_t(word >> CompactEntry::get_bit_shift(rank))};
  return compact.byte != 0 ? compact.to_entry() : lookup_rank_entry(table, group, rank);
}

// Bit mask of the rails that are down between this node and the node of `entry`.
inline unsigned get_rails_down(const Table& table, Entry entry) {
  if (entry.has_flag(Entry::kLocal)) return 0;
  return entry.rails_down | table.local_rails_down.load(std::memory_order_relaxed);
}

}  // namespace rollcall::table
