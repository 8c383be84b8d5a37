#include "membership/swim/state/membership_view.h"

#include <cassert>

#include "membership/swim/state/change_notifier.h"
#include "membership/swim/state/hash.h"
#include "membership/swim/state/precedence.h"
#include "membership/swim/state/shrink.h"

namespace rollcall::swim {

using std::chrono::milliseconds;

MembershipView::MembershipView(const Instant& now, Listener& listener,
                               std::shared_ptr<RecordPool> record_pool, const NodeRecord& self)
    : now_(now),
      listener_(listener),
      record_pool_(record_pool ? std::move(record_pool) : std::make_shared<RecordPool>()) {
  const RecordPtr interned = record_pool_->intern_record(self, peer::hash_to_position(self.name));
  self_id_ = interned->id;
  put_record(self, interned->position);
}

std::uint32_t MembershipView::get_now_ms() const {
  return std::chrono::floor<milliseconds>(now_.time_since_epoch()).count();
}

milliseconds MembershipView::get_age(const Member& member) const {
  return milliseconds(std::uint32_t(get_now_ms() - member.since_ms));
}

std::vector<Contact> MembershipView::select_members(
    const std::function<bool(const Member&)>& predicate) const {
  std::vector<Contact> contacts;
  find_next(0, [&](const Member& member) {
    if (predicate(member)) contacts.push_back(member.get_contact());
    return false;
  });
  return contacts;
}

bool MembershipView::put_record(const NodeRecord& record, Position position, Duration age) {
  const Member* existing = find(position);
  if (!existing && is_full()) return false;
  Member after{
      .interned = record_pool_->intern_record(record, position),
      .since_ms = std::uint32_t(get_now_ms() - std::chrono::floor<milliseconds>(age).count())};
  const NameId id = after.interned->id;
  if (existing) {
    const NodeRecord& old_record = existing->get_record();
    const bool same_instance = old_record.generation == record.generation;
    after.has_slot_table =
        existing->has_slot_table &&
        (id == self_id_ || (same_instance && record.status.reason != Reason::kForgotten));
    if (same_instance && old_record.incarnation == record.incarnation &&
        old_record.status.state == record.status.state && !is_final(record.status)) {
      after.since_ms = existing->since_ms;
    }
    // A peer's suspicion does not revert a local verdict.
    if (same_instance && !existing->is_live() && record.status.state == State::kSuspect) {
      after.local_status = existing->local_status;
      after.confirmed = existing->confirmed;
      after.awaits_refutation = existing->awaits_refutation;
    }
  } else if (id >= members_.size()) {
    const std::size_t limit = record_pool_->get_id_limit();
    if (limit > members_.capacity()) members_.reserve(limit + limit / 8);
    members_.resize(limit);
  }
  after.is_lingering = !record.status.is_live() && get_age(after) < kProtocol.linger_period;
  if (after.is_lingering && !(existing && existing->is_lingering)) lingering_.push_back(position);
  replace_member(id, std::move(after));
  return true;
}

void MembershipView::set_local_status(Position position, Status status, bool awaits_refutation) {
  Member after = *find(position);
  assert(after.interned->id != self_id_ && after.is_live());
  after.local_status = status;
  after.confirmed = false;
  after.awaits_refutation = awaits_refutation;
  replace_member(after.interned->id, after);
}

bool MembershipView::confirm_member(Position position) {
  Member after = *find(position);
  if (after.confirmed || after.awaits_refutation) return false;
  after.local_status = {};
  after.confirmed = true;
  replace_member(after.interned->id, after);
  return true;
}

void MembershipView::remove_member(Position position) {
  assert(!find(position)->is_live());
  replace_member(find(position)->interned->id, {});
  while (!members_.back().interned) members_.pop_back();
  shrink_if_sparse(members_);
  shrink_if_sparse(slot_tables_);
}

void MembershipView::expire_lingering() {
  std::erase_if(lingering_, [this](Position position) {
    const Member* member = find(position);
    if (!member || !member->is_lingering) return true;
    if (get_age(*member) < kProtocol.linger_period) return false;
    update_counts(*member, -1);
    members_[member->interned->id].is_lingering = false;
    update_counts(*member, 1);
    return true;
  });
}

void MembershipView::replace_member(NameId id, Member after) {
  update_counts(members_[id], -1);
  const Member before = std::exchange(members_[id], std::move(after));
  const Member& member = members_[id];
  if (before.has_slot_table && !member.has_slot_table) slot_tables_.erase(before.get_position());
  update_counts(member, 1);
  notify_change(before, member, id == self_id_, listener_);
  if (on_change_) on_change_(before, member);
}

void MembershipView::update_counts(const Member& member, int sign) {
  if (!member.interned) return;
  const std::uint32_t watermark = get_slot_table(member).get_watermark();
  if (member.confirmed &&
      (member.get_record().status.is_live() || (member.is_lingering && watermark > 0))) {
    const std::uint64_t hash = mix_hash(member.interned->hash, watermark) * sign;
    digest_ += hash;
    bucket_digests_[peer::to_bucket(member.get_position())] += hash;
  }
  if (member.interned->id == self_id_) return;
  const Status status = member.get_effective_status();
  (status.is_live()  ? counts_.live_count
   : is_lost(status) ? counts_.lost_count
                     : counts_.ended_count) += sign;
  if (status.state == State::kAlive) counts_.alive_count += sign;
  if (status.is_live() && !member.confirmed) counts_.unconfirmed_count += sign;
}

const SlotTable& MembershipView::get_slot_table(const Member& member) const {
  static constexpr SlotTable kEmpty;
  return member.has_slot_table ? slot_tables_.at(member.get_position()) : kEmpty;
}

bool MembershipView::store_slot(const peer::SlotUpdate& slot_update) {
  const Member* found = find(Contact{slot_update.owner, slot_update.generation});
  if (!found || found->get_record().status.reason == Reason::kForgotten) return false;
  if (slot_update.slot >= kSlotCount ||
      slot_update.version <= get_slot_table(*found).get_watermark())
    return false;
  Member& owner = members_[found->interned->id];
  update_counts(owner, -1);
  owner.has_slot_table = true;
  const bool is_new = slot_tables_[slot_update.owner].store_entry(
      {slot_update.version, slot_update.previous_version, slot_update.slot,
       record_pool_->intern_payload(*owner.interned, slot_update.slot, slot_update.payload)});
  update_counts(owner, 1);
  if (is_new)
    listener_.on_slot_updated(owner.get_record(),
                              {slot_update.slot, slot_update.version, slot_update.payload});
  return is_new;
}

peer::SlotUpdate to_slot_update(const Member& owner, const SlotTable::SlotEntry& entry,
                                peer::Relay relay) {
  return {.owner = owner.get_position(),
          .generation = owner.get_record().generation,
          .slot = entry.slot,
          .version = entry.version,
          .previous_version = entry.previous_version,
          .payload = *entry.payload,
          .relay = relay};
}

}  // namespace rollcall::swim
