#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <span>

#include "codec/base/state.h"
#include "codec/table/keys.h"

// The table that an agent writes and its clients read without a lock: two hash maps with linear
// probing, in which a cell's key is written once and its value is one word. `members` maps
//
//   a handle                to an Entry
//   an endpoint id          to a handle
//   a rank                  to a handle, or to the Entry of a worker removed from the view
//   a group                 to the Entry of its ranks that never registered
//
// `ranks` duplicates what a check needs, one byte per rank, so that a scan of a large group stays
// in the CPU cache. On a miss, the reader falls back to `members`.
//
// A zero value is an erased entry. To grow or to purge those, the writer fills the other region and
// switches to it. The layout is part of the socket protocol, and changes with its version.
namespace rollcall::table {

constexpr std::uint8_t to_rail_bit(Rail rail) { return std::uint8_t(1U << unsigned(rail)); }
// The other bits of a rail mask are the local agent's networks; see get_network_keys().
inline constexpr std::size_t kNetworkBitCount = 6;
constexpr std::uint8_t to_network_bit(std::size_t index) {
  return std::uint8_t(1U << (kRails.size() + index));
}
inline constexpr std::uint8_t kNetworkBits = 0xfc;

struct Entry {
  enum Flag : std::uint8_t {
    kPresent = 1,
    kLocal = 2,      // on this node, so it needs no rail
    kWasFailed = 4,  // currently or previously
    kRemoved = 8,    // removed from the view
  };

  std::uint32_t size_or_version = 0;  // a group's size, or a worker's WorkerRecord::rank_version
  State state = State::kMissing;
  Reason reason = Reason::kNone;
  std::uint8_t rails_down = 0;
  std::uint8_t flags = 0;  // the word's top byte, so kKeyBit stays clear

  [[nodiscard]] bool has_flag(Flag flag) const { return (flags & flag) != 0; }
  [[nodiscard]] bool is_live() const { return Status{state, reason}.is_live(); }
  [[nodiscard]] std::uint64_t to_word() const { return std::bit_cast<std::uint64_t>(*this); }
  static Entry from_word(std::uint64_t word) { return std::bit_cast<Entry>(word); }
};
static_assert(std::endian::native == std::endian::little);

// The state, rails and kLocal of an Entry, in one byte. Zero means absent, or that a network is
// down, for which there is no bit.
struct CompactEntry {
  static constexpr std::uint32_t kEntriesPerWord = 8;

  unsigned byte = 0;

  static CompactEntry from_entry(Entry entry) {
    if (!entry.has_flag(Entry::kPresent) || (entry.rails_down & kNetworkBits) != 0) return {};
    const unsigned flags = entry.flags & (Entry::kPresent | Entry::kLocal);
    return {flags | unsigned{entry.rails_down} << 2 | unsigned(entry.state) << 4};
  }
  [[nodiscard]] Entry to_entry() const {
    return {.state = State(byte >> 4),
            .rails_down = std::uint8_t(byte >> 2 & 3),
            .flags = std::uint8_t(byte & 3)};
  }

  // The location of a rank's byte: the key of its word, and the bit offset within that word.
  static Key get_word_key(Key group, Rank rank) {
    return make_rank_key(group, Rank(rank / kEntriesPerWord));
  }
  static unsigned get_bit_shift(Rank rank) { return rank % kEntriesPerWord * 8; }
};

struct Cell {
  std::atomic<Key> key;
  std::atomic<std::uint64_t> value;
};

inline constexpr std::uint64_t kMaxCells = std::uint64_t{1} << 21;

// The active cells, in one word: the index mask, then the region bit, which is the lowest bit of a
// serial that no earlier layout of this or another table had.
struct MapLayout {
  std::uint64_t word = 0;

  static MapLayout make_layout(std::uint64_t serial, std::uint64_t cells) {
    return {serial * kMaxCells | (cells - 1)};
  }
  [[nodiscard]] std::uint64_t get_mask() const { return word % kMaxCells; }
  [[nodiscard]] std::uint64_t get_serial() const { return word / kMaxCells; }
  [[nodiscard]] std::size_t get_region() const { return get_serial() % 2; }
};

// The table is valid for this long after the agent's event loop last renewed the lease.
inline constexpr std::int64_t kLeaseNs = 900'000'000;

// Regions are page-aligned, so that an unused one can be released.
inline constexpr std::size_t kMaxPageBytes = 65'536;

template <std::uint64_t kCells>
struct Map {
  static_assert(kCells <= kMaxCells && std::has_single_bit(kCells));

  std::atomic<std::uint64_t> layout;
  std::array<std::uint8_t, 56> cache_line_padding;
  // Not part of the map. Released clients accept one size of Table, so additions go in this page.
  std::array<std::atomic<std::uint64_t>, 4096> extra_words;
  std::array<std::uint8_t, kMaxPageBytes - 64 - sizeof(extra_words)> padding;
  std::array<std::array<Cell, kCells>, 2> regions;
};

// All zeros is a valid empty table.
struct Table {
  Map<kMaxCells> members;
  Map<kMaxCells / 16> ranks;

  std::atomic<std::int64_t> lease_end_ns;
  std::atomic<bool> isolated;
  std::atomic<std::uint8_t> local_rails_down;
  // `members` overflowed, so a rank without an entry may have registered.
  std::atomic<bool> incomplete;
  // How long the cluster waits for a worker's agent to restart.
  std::atomic<std::uint32_t> stall_after_ms;
};
static_assert(sizeof(Table) == 71'434'256);

// The installed epoch of each group that a client has opened, by local::GroupOpened::slot.
auto& get_epoch_numbers(auto& table) { return table.ranks.extra_words; }

// The key of the rail name of the network that each to_network_bit() stands for, or zero.
auto get_network_keys(auto& table) {
  return std::span(table.members.extra_words).template first<kNetworkBitCount>();
}

constexpr Key make_network_key(std::string_view rail_name) {
  return make_key(hash_text(rail_name));
}

// Returns the cell with `key`, or else the free cell for it, or an arbitrary cell if all are used.
template <typename Region>
auto& find_cell(Region& cells, std::uint64_t mask, Key key) {
  std::uint64_t index = key & mask;
  for (std::uint64_t remaining = mask; remaining != 0; --remaining, index = (index + 1) & mask) {
    const Key found = cells[index].key.load(std::memory_order_acquire);
    if (found == key || found == 0) break;
  }
  return cells[index];
}

}  // namespace rollcall::table
