#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "codec/base/time.h"
#include "codec/workers/record.h"
#include "transport/local/table_writer.h"

namespace rollcall::workers {

// Table keys of a worker on `node`. make_rank_key requires `record.rank`; make_epid_key returns 0
// if `record.epid` is 0.
table::Handle compute_handle(std::string_view node, const WorkerRecord& record);
table::Key make_rank_key(const WorkerRecord& record);
table::Key make_epid_key(const WorkerRecord& record);

// Maintains the shared table: the entry of each handle, and the handle that each alias (a rank or
// an endpoint id) maps to.
class TableIndex {
 public:
  explicit TableIndex(table::TableWriter& writer) : writer_(writer) {}

  // Entry::kWasFailed is sticky.
  void publish_entry(table::Key key, table::Entry entry);
  void mark_was_failed(table::Handle handle);
  void erase(table::Key key) { writer_.set_value(key, 0); }
  // Keeps the entry of a removed member for kRetention, so that a quick restart does not mask its
  // failure. `alias` expires with it, and may be 0.
  void add_tombstone(table::Handle handle, table::Key alias, Instant now);

  // Maps `alias` to `handle` if its liveness score exceeds the owner's; `is_new` breaks a tie.
  void claim_alias(table::Key alias, table::Handle handle, bool is_new);
  // Call when the entry of a holder of the rank `alias` changes. The rank maps to the holder with
  // the best liveness score, then the highest version, then the highest handle. That is a total
  // order, so all nodes agree whatever the order of their updates.
  void claim_rank(table::Key alias, table::Handle handle);
  // Returns whether `handle` owned `alias`, and no other holder is left.
  bool release_alias(table::Key alias, table::Handle handle);
  // Removes a holder. If it owns `alias`, its entry is copied there, to outlive the handle.
  void freeze_alias(table::Key alias, table::Handle handle);

  // Call after any change to the rank's alias or to its owner's entry.
  void on_rank_change(table::Key group, Rank rank) { writer_.update_compact_rank(group, rank); }
  void on_rank_change(const WorkerRecord& record);

  void expire_tombstones(Instant now);

  [[nodiscard]] std::uint32_t get_next_version(table::Key alias) const;

  // Whether the entry count is below kMaxTableEntries.
  [[nodiscard]] bool has_capacity() const;
  // Calls `publish_all` if the table is incomplete and has capacity again.
  void refill_table(const std::function<void()>& publish_all);

 private:
  struct Tombstone {
    table::Handle handle;
    table::Key alias;
    Instant expires_at;
  };

  [[nodiscard]] table::Entry get_entry(table::Key key) const;
  [[nodiscard]] bool is_alias_owner(table::Key alias, table::Handle handle) const;
  void elect_holder(table::Key alias, std::vector<table::Handle> holders);
  std::vector<table::Handle> extract_rivals(table::Key alias, table::Handle except);
  void erase_with_alias(table::Handle handle, table::Key alias);

  table::TableWriter& writer_;
  std::deque<Tombstone> tombstones_;
  // By rank, while it has several holders that may yet own it.
  std::map<table::Key, std::vector<table::Handle>> rivals_;
};

}  // namespace rollcall::workers
