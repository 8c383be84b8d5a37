#include "membership/swim/state/record_pool.h"

#include <algorithm>

#include "membership/swim/state/hash.h"
#include "membership/swim/state/shrink.h"

namespace rollcall::swim {

InternedRecord::InternedRecord(RecordPool& owner, NameId name_id, peer::Position ring_position,
                               NodeRecord node_record)
    : id(name_id),
      position(ring_position),
      hash(mix_hash(mix_hash(mix_hash(mix_hash(ring_position, node_record.generation),
                                      node_record.incarnation),
                             std::uint64_t(node_record.status.state)),
                    std::uint64_t(node_record.status.reason))),
      record(std::move(node_record)),
      pool(owner) {}

InternedRecord::~InternedRecord() { pool.release_record(*this); }

RecordPtr RecordPool::intern_record(const NodeRecord& record, peer::Position position) {
  const auto existing_id = find(position);
  const NameId id = existing_id ? *existing_id : allocate_id(position);
  auto& versions = names_[id]->versions;
  for (const InternedRecord* interned : versions)
    if (interned->record == record) return interned;
  RecordPtr interned(new InternedRecord(*this, id, position, record));
  versions.push_back(interned.get());
  return interned;
}

Payload RecordPool::intern_payload(const InternedRecord& owner, std::uint16_t slot,
                                   ByteView payload) {
  auto& latest = names_[owner.id]->latest_payloads[slot];
  Payload existing = latest.lock();
  if (!existing || !std::ranges::equal(*existing, payload)) {
    existing = std::make_shared<const Bytes>(payload.begin(), payload.end());
    latest = existing;
  }
  return existing;
}

std::size_t RecordPool::find_ring_index(peer::Position position) const {
  return std::ranges::lower_bound(ring_, position, {}, &RingEntry::position) - ring_.begin();
}

NameId RecordPool::allocate_id(peer::Position position) {
  const NameId id =
      free_ids_.empty() ? names_.size() : free_ids_.extract(free_ids_.begin()).value();
  if (id == names_.size()) names_.emplace_back();
  names_[id] = std::make_unique<NameEntry>();
  ids_.emplace(position, id);
  ring_.insert(ring_.begin() + find_ring_index(position), {position, id});
  return id;
}

void RecordPool::release_record(const InternedRecord& interned) {
  auto& versions = names_[interned.id]->versions;
  versions.erase(std::ranges::find(versions, &interned));
  if (!versions.empty()) return;
  names_[interned.id].reset();
  ids_.erase(interned.position);
  ring_.erase(ring_.begin() + find_ring_index(interned.position));
  free_ids_.insert(interned.id);
  for (; !names_.empty() && !names_.back(); names_.pop_back()) free_ids_.erase(names_.size() - 1);
  shrink_if_sparse(ids_);
  shrink_if_sparse(names_);
  shrink_if_sparse(ring_);
}

}  // namespace rollcall::swim
