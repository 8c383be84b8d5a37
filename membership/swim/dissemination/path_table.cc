#include "membership/swim/dissemination/path_table.h"

#include <algorithm>
#include <utility>

#include "membership/swim/state/shrink.h"

namespace rollcall::swim {
namespace {

bool lacks_carrier(const NetworkRail& network) { return !network.has_carrier; }
bool is_down(const NetworkRail& network) { return network.state == RailState::kDown; }

}  // namespace

bool PathTable::test_networks(const Member& member, const Address& address,
                              bool (*predicate)(const NetworkRail&)) const {
  const NetworkRail* remote = member.get_record().find_network(address);
  const NetworkRail* local =
      match_network(view_.get_self().get_record(), member.get_record(), address);
  // An unused interface may merely have the name of the peer's.
  return (remote && predicate(*remote)) ||
         (local && local->state != RailState::kOff && predicate(*local));
}

Address PathTable::get_address(const Member& member) const {
  const NodeRecord& record = member.get_record();
  if (record.other_addresses.empty()) return record.address;
  const auto path = paths_.find(member.get_position());
  if (path != paths_.end() && record.has_address(path->second.address)) return path->second.address;
  return list_candidates(member).front();
}

std::vector<Address> PathTable::list_candidates(const Member& member) const {
  std::vector<Address> addresses = member.get_record().list_addresses();
  const NodeRecord& self = view_.get_self().get_record();
  std::erase_if(addresses, [&](const Address& address) {
    return self.has_address(address) || test_networks(member, address, lacks_carrier);
  });
  std::ranges::stable_partition(
      addresses, [&](const Address& address) { return !test_networks(member, address, is_down); });
  if (addresses.empty()) addresses.push_back(member.get_record().address);
  return addresses;
}

std::vector<Address> PathTable::list_other_networks(const Member& member) const {
  const NodeRecord& self = view_.get_self().get_record();
  std::vector<Address> addresses;
  for (const NetworkRail& remote : member.get_record().networks) {
    const NetworkRail* local = match_network(self.networks, remote.address, remote.interface);
    if (local && local->has_carrier && local->state != RailState::kOff &&
        !self.has_address(remote.address) && remote.address != get_address(member))
      addresses.push_back(remote.address);
  }
  return addresses;
}

bool PathTable::is_network_up(const Member& member, const Address& address) const {
  const NodeRecord& self = view_.get_self().get_record();
  const auto is_up = [](const NetworkRail* network) {
    return network && network->state == RailState::kUp;
  };
  return !self.has_address(address) && is_up(member.get_record().find_network(address)) &&
         is_up(match_network(self, member.get_record(), address));
}

void PathTable::on_networks_changed(const Member& member) {
  if (&member != &view_.get_self()) {
    const auto path = paths_.find(member.get_position());
    if (path != paths_.end()) avoid_down_networks(member, path->second);
    return;
  }
  for (auto& [position, path] : paths_) {
    if (const Member* peer = view_.find(position)) avoid_down_networks(*peer, path);
  }
}

void PathTable::avoid_down_networks(const Member& member, Path& path) {
  if (!test_networks(member, path.address, is_down)) return;
  const Address address = list_candidates(member).front();
  // `heard_at` keeps a packet that is still queued from restoring the previous path.
  if (!test_networks(member, address, is_down))
    path = {.address = address, .heard_at = now_, .epoch = epoch_};
}

bool PathTable::record_send(const Member& member, bool is_ping) {
  if (member.get_record().other_addresses.empty()) return false;
  const Address address = get_address(member);
  Path& path = paths_[member.get_position()];
  if (path.address == address && path.epoch == epoch_)
    return is_ping && std::exchange(path.awaits_ack, true);
  path = {.address = address, .epoch = epoch_, .awaits_ack = true};
  return true;
}

bool PathTable::on_peer_heard(const Member& member, const Address& source) {
  const NodeRecord& record = member.get_record();
  if (record.other_addresses.empty() || !record.has_address(source)) return false;
  Path& path = paths_[member.get_position()];
  const bool is_switch =
      path.address != source && path.heard_at != kDistantPast && record.has_address(path.address);
  // Of the replies to pings at all addresses, the fastest wins.
  if (is_switch && now_ < path.heard_at + kProtocol.path_hold_time) return false;
  // A whole network may have failed.
  const bool is_failover = is_switch && path.awaits_ack;
  if (is_failover) invalidate_paths();
  path = {.address = source, .heard_at = now_, .epoch = epoch_};
  return is_failover;
}

void PathTable::remove_expired() {
  erase_if(paths_, [this](const auto& entry) { return !view_.find(entry.first); });
  shrink_if_sparse(paths_);
}

}  // namespace rollcall::swim
