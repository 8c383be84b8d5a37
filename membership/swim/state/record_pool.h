#pragma once

#include <boost/container/small_vector.hpp>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "codec/peer/message.h"

namespace rollcall::swim {

class RecordPool;

// A dense index for a node name, reused once no record has that name.
using NameId = std::uint32_t;

// One immutable version of a member's record.
struct InternedRecord : boost::intrusive_ref_counter<InternedRecord, boost::thread_unsafe_counter> {
  InternedRecord(RecordPool& owner, NameId name_id, peer::Position ring_position,
                 NodeRecord node_record);
  ~InternedRecord();
  InternedRecord(const InternedRecord&) = delete;
  InternedRecord& operator=(const InternedRecord&) = delete;

  const NameId id;
  const peer::Position position;
  const std::uint64_t hash;  // of the fields that determine precedence
  const NodeRecord record;
  RecordPool& pool;
};
using RecordPtr = boost::intrusive_ptr<const InternedRecord>;

using Payload = std::shared_ptr<const Bytes>;

// Interns immutable records and keeps the names in ring order. Each agent has its own pool.
// Simulated engines share one, so that 10,000 views of 10,000 members fit in memory; an engine's
// behaviour does not depend on the records that other engines intern.
class RecordPool {
 public:
  struct RingEntry {
    peer::Position position;
    NameId id;
  };

  RecordPtr intern_record(const NodeRecord& record, peer::Position position);
  Payload intern_payload(const InternedRecord& owner, std::uint16_t slot, ByteView payload);

  [[nodiscard]] std::optional<NameId> find(peer::Position position) const {
    const auto found = ids_.find(position);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }
  [[nodiscard]] std::size_t get_id_limit() const { return names_.size(); }
  [[nodiscard]] std::span<const RingEntry> get_ring() const { return ring_; }
  // Returns the index in get_ring() of the first entry at or after `position`, or the ring size.
  [[nodiscard]] std::size_t find_ring_index(peer::Position position) const;

 private:
  friend struct InternedRecord;

  struct NameEntry {
    boost::container::small_vector<const InternedRecord*, 2> versions;
    boost::unordered_flat_map<std::uint16_t, std::weak_ptr<const Bytes>> latest_payloads;
  };

  NameId allocate_id(peer::Position position);
  void release_record(const InternedRecord& interned);

  boost::unordered_flat_map<peer::Position, NameId> ids_;
  std::vector<std::unique_ptr<NameEntry>> names_;  // indexed by NameId; the last is non-null
  std::set<NameId> free_ids_;  // reusing the lowest keeps the tables indexed by NameId short
  std::vector<RingEntry> ring_;
};

}  // namespace rollcall::swim
