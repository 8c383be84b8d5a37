#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <functional>
#include <memory>
#include <vector>

#include "membership/swim/listener.h"
#include "membership/swim/protocol_config.h"
#include "membership/swim/state/member.h"
#include "membership/swim/state/slot_table.h"

namespace rollcall::swim {

// The members known to this node, including itself, and their slot tables. It stores records
// without validation, which RecordMerger does, and reports each change. Any change invalidates
// Member pointers.
class MembershipView {
 public:
  static constexpr std::size_t kMaxMembers = kProtocol.max_members;

  // Counts of the other members, by effective status.
  struct StateCounts {
    std::size_t alive_count = 0;
    std::size_t live_count = 0;  // alive or suspect
    std::size_t lost_count = 0;
    std::size_t ended_count = 0;
    std::size_t unconfirmed_count = 0;  // among the live members
  };

  // Called after each member change. It must not modify the view.
  using ChangeCallback = std::function<void(const Member& before, const Member& after)>;

  MembershipView(const Instant& now, Listener& listener, std::shared_ptr<RecordPool> record_pool,
                 const NodeRecord& self);
  void set_change_callback(ChangeCallback callback) { on_change_ = std::move(callback); }

  [[nodiscard]] const Member& get_self() const { return members_[self_id_]; }
  [[nodiscard]] const Member* find(Position position) const {
    const auto id = record_pool_->find(position);
    return id ? find_by_id(*id) : nullptr;
  }
  // Returns null unless the view holds the same generation as `contact`.
  [[nodiscard]] const Member* find(const Contact& contact) const {
    const Member* member = find(contact.position);
    return member && member->get_record().generation == contact.generation ? member : nullptr;
  }
  [[nodiscard]] const StateCounts& get_counts() const { return counts_; }
  [[nodiscard]] bool is_full() const {
    return counts_.live_count + counts_.lost_count + counts_.ended_count + 1 >= kMaxMembers;
  }
  [[nodiscard]] std::chrono::milliseconds get_age(const Member& member) const;
  [[nodiscard]] peer::GossipEntry to_gossip_entry(const Member& member,
                                                  peer::Relay relay = {}) const {
    return {&member.get_record(), member.get_position(), relay, get_age(member)};
  }

  // These return the first other member in ring order that satisfies `predicate`. find_next starts
  // at `from`, and find_previous just before it.
  const Member* find_next(Position from, const auto& predicate) const {
    return walk_ring(from, true, predicate);
  }
  const Member* find_previous(Position from, const auto& predicate) const {
    return walk_ring(from, false, predicate);
  }
  // Like find_next, but includes this node, and visits only `buckets` up to `until`.
  const Member* scan_buckets(const peer::BucketSet& buckets, Position from, Position until,
                             const auto& predicate) const {
    const auto ring = record_pool_->get_ring();
    for (std::size_t bucket = peer::to_bucket(from); bucket <= peer::to_bucket(until); ++bucket) {
      if (!buckets[bucket]) continue;
      const Position start = std::max(from, peer::get_bucket_start(bucket));
      for (const auto& [position, id] : ring.subspan(record_pool_->find_ring_index(start))) {
        if (position > until || peer::to_bucket(position) != bucket) break;
        if (const Member* member = find_by_id(id); member && predicate(*member)) return member;
      }
    }
    return nullptr;
  }
  // Returns the other members that satisfy `predicate`.
  [[nodiscard]] std::vector<Contact> select_members(
      const std::function<bool(const Member&)>& predicate) const;

  // Returns false only if the view is full.
  bool put_record(const NodeRecord& record, Position position, Duration age = {});
  // Marks the member unconfirmed. A `status` of alive does no more.
  void set_local_status(Position position, Status status, bool awaits_refutation = false);
  // Withdraws the local status, unless it awaits a refutation. Returns whether the member changed.
  bool confirm_member(Position position);
  void remove_member(Position position);
  // Removes the slot tables of members dead for linger_period from the digest.
  void expire_lingering();

  // Empty if `member` has written no slot.
  [[nodiscard]] const SlotTable& get_slot_table(const Member& member) const;
  // Returns whether `slot_update` was new. Returns false if its owner is unknown.
  bool store_slot(const peer::SlotUpdate& slot_update);

  // Sums over the confirmed members that are live or lingering, and their watermarks.
  [[nodiscard]] std::uint64_t get_digest() const { return digest_; }
  [[nodiscard]] const auto& get_bucket_digests() const { return bucket_digests_; }

 private:
  [[nodiscard]] const Member* find_by_id(NameId id) const {
    return id < members_.size() && members_[id].interned ? &members_[id] : nullptr;
  }

  const Member* walk_ring(Position from, bool forward, const auto& predicate) const {
    const auto ring = record_pool_->get_ring();
    std::size_t index = record_pool_->find_ring_index(from);
    for (std::size_t remaining_count = ring.size(); remaining_count > 0; --remaining_count) {
      if (forward && index == ring.size()) index = 0;
      if (!forward && index == 0) index = ring.size();
      const NameId id = ring[forward ? index++ : --index].id;
      if (const Member* member = find_by_id(id);
          member && id != self_id_ && std::invoke(predicate, *member))
        return member;
    }
    return nullptr;
  }

  [[nodiscard]] std::uint32_t get_now_ms() const;
  void replace_member(NameId id, Member after);
  void update_counts(const Member& member, int sign);

  const Instant& now_;
  Listener& listener_;
  std::shared_ptr<RecordPool> record_pool_;
  std::vector<Member> members_;  // indexed by NameId
  NameId self_id_ = 0;
  boost::unordered_flat_map<Position, SlotTable> slot_tables_;
  std::vector<Position> lingering_;
  StateCounts counts_;
  std::uint64_t digest_ = 0;
  std::array<std::uint32_t, peer::kBucketCount> bucket_digests_{};
  ChangeCallback on_change_;
};

// Converts `entry` to its wire representation.
peer::SlotUpdate to_slot_update(const Member& owner, const SlotTable::SlotEntry& entry,
                                peer::Relay relay = {});

}  // namespace rollcall::swim
