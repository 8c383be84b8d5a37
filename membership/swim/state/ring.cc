#include "membership/swim/state/ring.h"

#include <algorithm>
#include <bit>

namespace rollcall::swim {

// The loss of a member that is no finger changes none, and a rack's loss is hundreds of those.
void Ring::update_fingers(Position position, bool is_alive) {
  stale_ = stale_ || is_alive || std::ranges::contains(fingers_, position, &Contact::position);
}

const std::vector<Contact>& Ring::get_fingers() {
  if (!std::exchange(stale_, false)) return fingers_;
  fingers_.clear();
  const Position self = view_.get_self().get_position();
  std::uint64_t min_distance = 1;
  while (fingers_.size() < view_.get_counts().alive_count) {
    const Member* finger = view_.find_next(self + min_distance, &Member::is_alive);
    const std::uint64_t distance = finger->get_position() - self;
    if (distance < min_distance) break;
    fingers_.push_back(finger->get_contact());
    min_distance = fingers_.size() == 1 ? distance + 1 : std::bit_floor(distance) << 1;
    if (min_distance == 0) break;
  }
  return fingers_;
}

const Member* Ring::get_predecessor() const {
  if (view_.get_counts().alive_count == 0) return nullptr;
  return view_.find_previous(view_.get_self().get_position(), &Member::is_alive);
}

std::vector<Contact> Ring::get_monitored_peers() const {
  std::vector<Contact> monitored_peers;
  const std::size_t peer_count = std::min<std::size_t>(2, view_.get_counts().live_count);
  if (peer_count == 0) return monitored_peers;
  view_.find_previous(view_.get_self().get_position(), [&](const Member& member) {
    if (member.is_live()) monitored_peers.push_back(member.get_contact());
    return monitored_peers.size() == peer_count;
  });
  return monitored_peers;
}

bool Ring::is_observer_of(Position member) const {
  int alive_count = 0;
  view_.find_previous(view_.get_self().get_position(), [&](const Member& predecessor) {
    return predecessor.get_position() == member || (predecessor.is_alive() && ++alive_count == 2);
  });
  return alive_count < 2;
}

std::vector<Contact> Ring::get_neighbours() {
  if (is_small_cluster()) return view_.select_members(&Member::is_alive);
  std::vector<Contact> neighbours = get_fingers();
  for (const Contact& monitored_peer : get_monitored_peers())
    if (!std::ranges::contains(neighbours, monitored_peer)) neighbours.push_back(monitored_peer);
  return neighbours;
}

}  // namespace rollcall::swim
