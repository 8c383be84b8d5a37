#pragma once

#include <array>
#include <deque>
#include <map>
#include <vector>

#include "codec/workers/page.h"
#include "membership/messaging/slot_writer.h"

namespace rollcall::workers {

// The first of the workers' slots. It holds those that an operator removed, by their full names.
inline constexpr std::uint16_t kForgottenSlot = 1024;

// Publishing is rate-limited per priority: the first change is immediate, later ones are batched.
enum class Priority : std::uint8_t {
  kLow,     // a registration or attribute change
  kNormal,  // a clean exit: all ranks of a job may exit simultaneously
  kHigh,    // any other status change
};

// Packs this node's records into pages, and writes changed pages to the slot table.
class RecordPublisher {
 public:
  explicit RecordPublisher(agent::SlotWriter& slot_table) : slot_table_(slot_table) {}

  // A new record shares the page of instance `predecessor` if it fits, so both arrive in order.
  void put_record(const WorkerRecord& record, Priority priority, std::uint64_t predecessor = 0);
  void remove_record(std::uint64_t instance);
  // Replaces an ended record with its exit stub, so that a node which still holds the worker live
  // learns the outcome. Stubs are removed oldest first, at `expires_at` or when there are too many.
  void evict_record(const WorkerRecord& record, Instant expires_at);
  void expire_stubs(Instant now);
  void put_forgotten(const std::string& full_name, std::uint64_t instance);

  [[nodiscard]] Instant get_next_deadline() const;
  // Publishes the pages that are due. The batching interval grows with `node_count`.
  void flush_changes(std::size_t node_count, Instant now);

  [[nodiscard]] Duration get_cluster_time() const { return slot_table_.get_cluster_time(); }
  // The number of slot writes so far.
  [[nodiscard]] std::uint64_t get_publish_count() const { return publish_count_; }
  [[nodiscard]] bool has_exit_stubs() const { return !exit_stubs_.empty(); }
  // Excludes kForgottenSlot and empty pages.
  [[nodiscard]] std::vector<Bytes> encode_pages() const;

 private:
  struct Batch {
    Page page;
    std::size_t byte_count = 0;
    bool is_dedicated = false;  // holds one record too large for a shared page
  };
  struct Location {
    std::uint16_t slot = 0;
    std::uint16_t stub_slot = 0;
  };

  [[nodiscard]] std::uint16_t find_free_slot() const;
  bool try_append(std::size_t limit, std::uint16_t slot, const WorkerRecord& record);
  std::uint16_t append_record(const WorkerRecord& record, std::uint64_t predecessor);
  void mark_dirty(std::uint16_t slot, Priority priority);

  agent::SlotWriter& slot_table_;
  std::map<std::uint16_t, Batch> batches_;
  std::map<std::uint64_t, Location> locations_;
  std::map<std::uint16_t, Priority> dirty_slots_;
  std::deque<std::pair<std::uint64_t, Instant>> exit_stubs_;  // instance and expiry, oldest first
  std::array<Instant, 3> not_before_{};                       // indexed by Priority
  std::uint64_t publish_count_ = 0;
};

}  // namespace rollcall::workers
