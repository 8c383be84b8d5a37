#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>

#include "codec/base/time.h"
#include "codec/table/layout.h"
#include "transport/local/table_lease.h"
#include "transport/os/memory_mapping.h"

namespace rollcall::table {

// Writes one of a table's maps.
class MapWriter {
 public:
  template <std::uint64_t kCells>
  explicit MapWriter(Map<kCells>& map) : MapWriter(map.layout, {map.regions[0], map.regions[1]}) {}

  // A zero `value` erases. Returns false, without inserting, at 2/3 of the maximum cell count.
  bool set_value(Key key, std::uint64_t value);
  [[nodiscard]] std::size_t size() const { return live_count_; }

 private:
  using Regions = std::array<std::span<Cell>, 2>;

  MapWriter(std::atomic<std::uint64_t>& published_layout, const Regions& regions);
  [[nodiscard]] Cell& get_cell(Key key) const;
  void rehash_cells();

  std::atomic<std::uint64_t>& published_layout_;
  Regions regions_;
  MapLayout layout_;
  std::uint64_t used_count_ = 0;  // cells that have a key
  std::uint64_t live_count_ = 0;  // cells that have a key and a value
};

// Owns a shared table. Not thread-safe.
class TableWriter {
 public:
  // Throws std::system_error.
  TableWriter();
  ~TableWriter();
  TableWriter(const TableWriter&) = delete;
  TableWriter& operator=(const TableWriter&) = delete;

  [[nodiscard]] Table& get_table() const { return memory_.get_object<Table>(); }
  // For clients: it cannot be mapped for writing.
  [[nodiscard]] int get_descriptor() const { return read_only_; }

  // Makes the table valid for kLeaseNs from `now`.
  void renew_lease(Instant now);

  // Writes to `members`. Beyond its capacity of 1.4 million entries, sets Table::incomplete.
  void set_value(Key key, std::uint64_t value);
  [[nodiscard]] std::size_t size() const { return members_.size(); }
  // Calls `set_all`, which sets every entry again, and clears Table::incomplete if all fit.
  void refill_members(const std::function<void()>& set_all);
  // Copies the entry of `rank` from `members` to `ranks`.
  void update_compact_rank(Key group, Rank rank);

 private:
  MemoryMapping memory_{sizeof(Table)};
  int read_only_;
  MapWriter members_{get_table().members};
  MapWriter ranks_{get_table().ranks};
  bool has_overflowed_ = false;
};

}  // namespace rollcall::table
