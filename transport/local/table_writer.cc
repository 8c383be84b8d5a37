#include "transport/local/table_writer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <span>
#include <string>
#include <system_error>

#include "codec/table/reader.h"

namespace rollcall::table {
namespace {

constexpr std::uint64_t kMinCells = 256;

// Returns a descriptor that cannot be mapped for writing.
int create_shared_table(MemoryMapping& memory) {
  const int writable = memory.create_memfd("rollcall-table");
  ::fchmod(writable, S_IRUSR);  // otherwise a client could reopen it for writing
  const int read_only =
      ::open(("/proc/self/fd/" + std::to_string(writable)).c_str(), O_RDONLY | O_CLOEXEC);
  const int error = errno;
  ::close(writable);
  if (read_only >= 0) return read_only;
  throw std::system_error(error, std::generic_category(), "cannot open /proc/self/fd");
}

}  // namespace

TableWriter::TableWriter() : read_only_(create_shared_table(memory_)) {}

TableWriter::~TableWriter() {
  get_table().lease_end_ns.store(0, std::memory_order_release);
  ::close(read_only_);
}

void TableWriter::renew_lease(Instant now) {
  // The event loop may have been stopped since it read the clock.
  const Duration lag = Instant::clock::now() - now;
  get_table().lease_end_ns = read_lease_clock_ns() - lag.count() + kLeaseNs;
}

void TableWriter::set_value(Key key, std::uint64_t value) {
  if (!members_.set_value(key, value)) get_table().incomplete = has_overflowed_ = true;
}

void TableWriter::refill_members(const std::function<void()>& set_all) {
  has_overflowed_ = false;
  set_all();
  get_table().incomplete = has_overflowed_;
}

void TableWriter::update_compact_rank(Key group, Rank rank) {
  const Key key = CompactEntry::get_word_key(group, rank);
  const unsigned shift = CompactEntry::get_bit_shift(rank);
  const std::uint64_t other_entries =
      lookup_value(get_table().ranks, key) & ~(std::uint64_t{0xff} << shift);
  const std::uint64_t compact =
      CompactEntry::from_entry(lookup_entry(get_table(), make_rank_key(group, rank))).byte;
  ranks_.set_value(key, other_entries | compact << shift);
}

// A client remaps to the next agent's table during concurrent reads, so the serials must differ.
MapWriter::MapWriter(std::atomic<std::uint64_t>& published_layout, const Regions& regions)
    : published_layout_(published_layout),
      regions_(regions),
      layout_(MapLayout::make_layout(make_key(read_lease_clock_ns() + ::getpid()), kMinCells)) {
  published_layout_.store(layout_.word, std::memory_order_release);
}

Cell& MapWriter::get_cell(Key key) const {
  return find_cell(regions_[layout_.get_region()], layout_.get_mask(), key);
}

bool MapWriter::set_value(Key key, std::uint64_t value) {
  Cell& cell = get_cell(key);
  const bool was_live = cell.value.load(std::memory_order_relaxed) != 0;
  if (!was_live && value == 0) return true;
  if (!was_live && live_count_ == regions_[0].size() * 2 / 3) return false;
  live_count_ += std::uint64_t{value != 0} - std::uint64_t{was_live};
  cell.value.store(value, std::memory_order_release);
  if (cell.key.exchange(key, std::memory_order_acq_rel) == 0) ++used_count_;

  const std::uint64_t cell_count = layout_.get_mask() + 1;
  if (used_count_ > cell_count * 3 / 4 || (cell_count > kMinCells && live_count_ < cell_count / 8))
    rehash_cells();
  return true;
}

void MapWriter::rehash_cells() {
  const std::span old_cells = regions_[layout_.get_region()].first(layout_.get_mask() + 1);
  layout_ = MapLayout::make_layout(
      layout_.get_serial() + 1,
      std::clamp(std::bit_ceil(2 * live_count_), kMinCells, regions_[0].size()));
  for (const Cell& from : old_cells) {
    if (const std::uint64_t value = from.value.load(std::memory_order_relaxed)) {
      const Key key = from.key.load(std::memory_order_relaxed);
      Cell& to = get_cell(key);
      to.value.store(value, std::memory_order_release);
      to.key.store(key, std::memory_order_release);
    }
  }
  used_count_ = live_count_;
  published_layout_.store(layout_.word, std::memory_order_seq_cst);
  // Releases the pages; they read as zeros at the next rehash.
  ::madvise(old_cells.data(), old_cells.size_bytes(), MADV_REMOVE);
}

}  // namespace rollcall::table
