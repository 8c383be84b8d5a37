#include "membership/services/workers/table_index.h"

#include <algorithm>

#include "codec/table/reader.h"
#include "membership/services/workers/validation.h"

namespace rollcall::workers {
namespace {

using table::Entry;
using table::Handle;
using table::Key;

constexpr std::size_t kMaxTombstones = 65'536;

int get_liveness_score(Entry entry) {
  if (!entry.has_flag(Entry::kPresent)) return 0;
  return entry.state == State::kAlive ? 3 : entry.state == State::kSuspect ? 2 : 1;
}

}  // namespace

Handle compute_handle(std::string_view node, const WorkerRecord& record) {
  using table::hash_text;
  return table::make_handle(hash_text(record.name, hash_text("/", hash_text(node))),
                            record.instance);
}

Key make_rank_key(const WorkerRecord& record) {
  return table::make_rank_key(table::make_group_key(record.profile->group), *record.rank);
}

Key make_epid_key(const WorkerRecord& record) {
  return record.epid == 0 ? 0 : table::make_epid_key(record.epid);
}

Entry TableIndex::get_entry(Key key) const { return table::lookup_entry(writer_.get_table(), key); }

bool TableIndex::is_alias_owner(Key alias, Handle handle) const {
  return table::lookup_handle(writer_.get_table(), alias) == handle;
}

void TableIndex::publish_entry(Key key, Entry entry) {
  entry.flags |= Entry::kPresent;
  if (entry.state == State::kFailed || get_entry(key).has_flag(Entry::kWasFailed)) {
    entry.flags |= Entry::kWasFailed;
  }
  writer_.set_value(key, entry.to_word());
}

void TableIndex::mark_was_failed(Handle handle) {
  Entry entry = get_entry(handle);
  entry.flags |= Entry::kWasFailed;
  publish_entry(handle, entry);
}

void TableIndex::add_tombstone(Handle handle, Key alias, Instant now) {
  Entry entry = get_entry(handle);
  // No tombstone if a full table omitted the entry, or if it is live: nothing would update it.
  if (!entry.has_flag(Entry::kPresent) || entry.is_live()) return erase_with_alias(handle, alias);
  entry.flags |= Entry::kRemoved;
  writer_.set_value(handle, entry.to_word());
  tombstones_.push_back({handle, alias, now + kRetention});
  expire_tombstones(now);
}

void TableIndex::claim_alias(Key alias, Handle handle, bool is_new) {
  const int score_difference =
      get_liveness_score(get_entry(handle)) - get_liveness_score(get_entry(alias));
  if (score_difference > 0 || (score_difference == 0 && is_new)) writer_.set_value(alias, handle);
}

void TableIndex::claim_rank(Key alias, Handle handle) {
  const Handle owner = table::lookup_handle(writer_.get_table(), alias);
  if (owner == Handle{}) {  // absent, or frozen
    const auto get_priority = [](Entry entry) {
      return std::pair(get_liveness_score(entry), entry.size_or_version);
    };
    if (get_priority(get_entry(handle)) >= get_priority(get_entry(alias)))
      writer_.set_value(alias, handle);
  } else if (owner != handle || rivals_.contains(alias)) {
    std::vector<Handle> holders = extract_rivals(alias, handle);
    if (owner != handle && holders.empty()) holders.push_back(owner);
    holders.push_back(handle);
    elect_holder(alias, std::move(holders));
  }
}

std::vector<Handle> TableIndex::extract_rivals(Key alias, Handle except) {
  auto rivals = rivals_.extract(alias);
  if (!rivals) return {};
  std::erase(rivals.mapped(), except);
  return std::move(rivals.mapped());
}

void TableIndex::elect_holder(Key alias, std::vector<Handle> holders) {
  if (holders.empty()) return;
  std::ranges::sort(holders, std::greater(), [this](Handle holder) {
    return std::pair(get_entry(holder).size_or_version, holder);
  });
  // An earlier holder that is not live can own the rank only after a claim of its own.
  std::erase_if(holders, [this, latest = holders.front()](Handle holder) {
    return holder != latest && !get_entry(holder).is_live();
  });
  writer_.set_value(alias, std::ranges::max(holders, {}, [this](Handle holder) {
                      return get_liveness_score(get_entry(holder));
                    }));
  if (holders.size() > 1) rivals_.emplace(alias, std::move(holders));
}

std::uint32_t TableIndex::get_next_version(Key alias) const {
  const auto rivals = rivals_.find(alias);
  const Entry latest = get_entry(rivals == rivals_.end() ? alias : Key{rivals->second.front()});
  return latest.has_flag(Entry::kPresent) ? latest.size_or_version + 1 : 0;
}

bool TableIndex::release_alias(Key alias, Handle handle) {
  elect_holder(alias, extract_rivals(alias, handle));
  const bool is_owner = is_alias_owner(alias, handle);
  if (is_owner) erase(alias);
  return is_owner;
}

void TableIndex::freeze_alias(Key alias, Handle handle) {
  elect_holder(alias, extract_rivals(alias, handle));
  if (is_alias_owner(alias, handle)) writer_.set_value(alias, get_entry(handle).to_word());
}

void TableIndex::on_rank_change(const WorkerRecord& record) {
  if (record.rank) on_rank_change(table::make_group_key(record.profile->group), *record.rank);
}

void TableIndex::expire_tombstones(Instant now) {
  while (!tombstones_.empty() &&
         (tombstones_.front().expires_at <= now || tombstones_.size() > kMaxTombstones)) {
    const Tombstone tombstone = tombstones_.front();
    tombstones_.pop_front();
    const bool was_republished = !get_entry(tombstone.handle).has_flag(Entry::kRemoved);
    if (!was_republished) erase_with_alias(tombstone.handle, tombstone.alias);
    if (tombstones_.empty()) tombstones_ = std::deque<Tombstone>();  // frees the block map
  }
}

void TableIndex::erase_with_alias(Handle handle, Key alias) {
  if (alias != 0) release_alias(alias, handle);
  erase(handle);
}

bool TableIndex::has_capacity() const { return writer_.size() < kMaxTableEntries; }

void TableIndex::refill_table(const std::function<void()>& publish_all) {
  if (writer_.get_table().incomplete && has_capacity()) writer_.refill_members(publish_all);
}

}  // namespace rollcall::workers
