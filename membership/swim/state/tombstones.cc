#include "membership/swim/state/tombstones.h"

#include <algorithm>

#include "membership/swim/state/precedence.h"

namespace rollcall::swim {

void Tombstones::remove_expired() {
  if (view_.get_counts().ended_count > 0)
    drop_oldest(is_final, kProtocol.max_ended_members, kProtocol.tombstone_lifetime);
  if (view_.get_counts().lost_count > kProtocol.max_lost_members)
    drop_oldest(is_lost, kProtocol.max_lost_members, Duration::max());
}

std::optional<Generation> Tombstones::find_expired(Position position) const {
  std::optional<Generation> latest;
  for (const auto& [expired_position, generation] : expired_)
    if (expired_position == position) latest = std::max(latest.value_or(generation), generation);
  return latest;
}

// Regardless of `max_count`, a record outlives any packet that could resurrect its member.
void Tombstones::drop_oldest(bool (*is_kind)(Status), std::size_t max_count, Duration lifetime) {
  const auto get_age = [this](const Contact& member) { return view_.get_age(*view_.find(member)); };
  auto dead_members = view_.select_members(
      [&](const Member& member) { return is_kind(member.get_effective_status()); });
  std::ranges::sort(dead_members, {}, get_age);
  for (std::size_t i = 0; i < dead_members.size(); ++i) {
    if (get_age(dead_members[i]) <= (i < max_count ? lifetime : kProtocol.packet_lifetime))
      continue;
    expired_.push_back({dead_members[i].position, dead_members[i].generation});
    view_.remove_member(dead_members[i].position);
  }
}

}  // namespace rollcall::swim
