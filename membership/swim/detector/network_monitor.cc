#include "membership/swim/detector/network_monitor.h"

#include <algorithm>
#include <ranges>

namespace rollcall::swim {
namespace {

using enum RailState;

// The UDP rail follows the last network to go down, and the first to recover.
void replace_networks(NodeRecord& self, const std::vector<NetworkRail>& networks) {
  const auto has_state = [](const std::vector<NetworkRail>& list, RailState state) {
    return std::ranges::contains(list, state, &NetworkRail::state);
  };
  const bool was_up = has_state(self.networks, kUp);
  const bool is_up = has_state(networks, kUp);
  if (is_up && !was_up) self.rails.udp = kUp;
  if (was_up && !is_up && has_state(networks, kDown)) self.rails.udp = kDown;
  self.networks = networks;
}

}  // namespace

void NetworkMonitor::set_addresses(std::vector<Address> addresses,
                                   std::vector<NetworkRail> networks) {
  // The known networks keep their order, which is that of the shared table's bits.
  std::vector<NetworkRail> merged;
  std::vector<NetworkCheck> checks;
  for (const auto& [previous, previous_check] :
       std::views::zip(view_.get_self().get_record().networks, checks_)) {
    NetworkRail network = previous;
    if (const auto found = std::ranges::find(networks, previous.interface, &NetworkRail::interface);
        found != networks.end()) {
      network = *found;
      network.state = previous.state;
      networks.erase(found);
    } else if (previous.state == kOff ||
               std::ranges::any_of(addresses, [&](const Address& address) {
                 return address.is_in_subnet(previous.address, previous.prefix_bits);
               })) {
      continue;
    } else {
      network.has_carrier = false;
    }
    merged.push_back(network);
    NetworkCheck& check = checks.emplace_back(std::move(previous_check));
    if (network.has_carrier == previous.has_carrier) continue;
    check = {.is_required = check.is_required, .responders = std::move(check.responders)};
    if (network.state == kDown && network.has_carrier &&
        list_targets(merged, merged.size() - 1, check).empty())
      merged.back().state = kUp;
  }
  for (const NetworkRail& network : networks | std::views::take(kMaxNetworks - merged.size())) {
    merged.push_back(network);
    checks.push_back({.is_required = network.state == kUp});
  }
  for (NetworkRail& network : merged) {
    if (!network.has_carrier && network.state == kUp) network.state = kDown;
  }
  if (merged.size() == 1) merged.clear();
  // Peers identify a network by its address, so that is advertised without carrier too.
  for (const NetworkRail& network : merged) {
    if (!std::ranges::contains(addresses, network.address)) addresses.push_back(network.address);
  }
  // At least two addresses belong to no network, and at most one of those is the primary one.
  while (addresses.size() > kMaxAddresses) {
    addresses.erase(std::ranges::find_last_if(addresses, [&](const Address& address) {
                      return !std::ranges::contains(merged, address, &NetworkRail::address);
                    }).begin());
  }
  identity_.update_record([&](NodeRecord& self) {
    self.set_addresses(addresses);
    replace_networks(self, merged);
  });
  checks_ = std::move(checks);
  checks_.resize(view_.get_self().get_record().networks.size());
}

void NetworkMonitor::on_message(const Member& sender, const peer::Message& message,
                                const Address* source) {
  if (checks_.empty()) return;
  const NodeRecord& self = view_.get_self().get_record();
  const NetworkRail* arrival_network =
      source ? match_network(self, sender.get_record(), *source) : nullptr;
  const Position position = sender.get_position();
  const bool is_ack = message.has_body<peer::Ack>();
  for (auto&& [network, check] : std::views::zip(self.networks, checks_)) {
    if (&network != arrival_network) {
      const auto pending = std::ranges::find(check.pending, position);
      if (!is_ack || pending == check.pending.end()) continue;
      check.pending.erase(pending);
      ++check.failure_count;
    } else if (!network.has_carrier) {
      continue;  // the packet was queued before the loss
    } else if (is_ack) {
      check.is_acked = true;
      check.failure_count = 0;
      check.failing_since = kNever;
      check.checked_at = now_;
      check.pending.clear();
      if (!std::ranges::contains(check.responders, position)) check.responders.push_back(position);
    } else if (network.state != kUp && now_ >= check.checked_at + self.timers.probe_interval) {
      check.checked_at = now_;
      channel_.send_network_check({position, sender.get_record().generation, *source});
    } else if (message.has_body<peer::Heartbeat>()) {
      check.heartbeat_at = now_;
    }
  }
}

void NetworkMonitor::on_path_failover() {
  for (NetworkCheck& check : checks_) check.checked_at = kDistantPast;
}

std::vector<Contact> NetworkMonitor::list_targets(const std::vector<NetworkRail>& networks,
                                                  std::size_t index, const NetworkCheck& check) {
  const Member& self = view_.get_self();
  std::vector positions(std::from_range, check.responders);
  for (const Contact& neighbour : ring_.get_neighbours()) {
    if (!std::ranges::contains(positions, neighbour.position))
      positions.push_back(neighbour.position);
  }
  std::ranges::sort(positions, {},
                    [&](Position position) { return position - self.get_position(); });
  std::vector<Contact> targets;
  for (const Position position : positions) {
    const Member* member = view_.find(position);
    if (!member || !member->is_alive()) continue;
    const NodeRecord& peer = member->get_record();
    for (const Address& address : peer.list_addresses()) {
      const NetworkRail* remote = peer.find_network(address);
      if ((remote && !remote->has_carrier) || self.get_record().has_address(address) ||
          match_network(networks, address, remote ? remote->interface : "") != &networks[index])
        continue;
      targets.push_back({position, peer.generation, address});
      break;
    }
  }
  return targets;
}

bool NetworkMonitor::is_shared(const NetworkRail& network) {
  const NodeRecord& self = view_.get_self().get_record();
  const std::vector<Contact> neighbours = ring_.get_neighbours();
  std::vector<Address> addresses;
  for (const Contact& neighbour : neighbours) {
    const NodeRecord& peer = view_.find(neighbour)->get_record();
    const auto found = std::ranges::find_if(peer.networks, [&](const NetworkRail& remote) {
      return remote.state != kOff && !self.has_address(remote.address) &&
             match_network(self.networks, remote.address, remote.interface) == &network;
    });
    if (found != peer.networks.end()) addresses.push_back(found->address);
  }
  if (2 * addresses.size() <= neighbours.size()) return false;
  const auto count_in_subnet = [&](const Address& base) {
    return std::ranges::count_if(addresses, [&](const Address& address) {
      return address.is_in_subnet(base, network.prefix_bits);
    });
  };
  // A name alone identifies only a routed network. With carrier, it may also be another uplink.
  const bool is_routed = count_in_subnet(addresses.front()) < std::ssize(addresses);
  return count_in_subnet(network.address) > 0 || (is_routed && !network.has_carrier);
}

bool NetworkMonitor::is_check_due(const NetworkCheck& check, RailState state) const {
  const Duration interval = view_.get_self().get_record().timers.probe_interval;
  // The idle traffic is the same for any number of networks.
  const Duration period = interval * kProtocol.ticks_per_network_check * (std::ssize(checks_) - 1);
  // Heartbeats show that a network receives, and the background probes mostly that it sends.
  const bool is_slow = state == kOff || (state == kUp && now_ < check.heartbeat_at + 2 * interval);
  return now_ >= check.checked_at + period * (is_slow ? kProtocol.slow_network_check_factor : 1);
}

void NetworkMonitor::ping_exited_predecessors() {
  exited_pinged_at_ = now_;
  const auto has_down_network = [](const Member& member) {
    return std::ranges::contains(member.get_record().networks, kDown, &NetworkRail::state);
  };
  std::size_t remaining_count = kProtocol.max_exited_pings;
  view_.find_previous(view_.get_self().get_position(), [&](const Member& member) {
    const NodeRecord& record = member.get_record();
    // The record of a crashed agent misses a loss just before the crash.
    if (record.status.reason != Reason::kCrashed &&
        !(record.status.state == State::kLeft &&
          (has_down_network(member) || has_down_network(view_.get_self()))))
      return member.is_alive();
    for (const NetworkRail& network : record.networks) {
      if (network.state != kOff && !view_.get_self().get_record().has_address(network.address))
        channel_.send_network_check({member.get_position(), record.generation, network.address});
    }
    return --remaining_count == 0;
  });
}

void NetworkMonitor::on_tick() {
  if (checks_.empty() || now_ < join_burst_.get_burst_end()) return;
  if (now_ >= exited_pinged_at_ + kProtocol.exited_ping_period) ping_exited_predecessors();
  const std::vector<NetworkRail>& networks = view_.get_self().get_record().networks;
  std::vector<NetworkRail> changed;
  for (std::size_t index = 0; index < checks_.size(); ++index) {
    const RailState state = check_network(index);
    if (state == networks[index].state) continue;
    if (changed.empty()) changed = networks;
    changed[index].state = state;
  }
  if (!changed.empty())
    identity_.update_record([&](NodeRecord& self) { replace_networks(self, changed); });
}

RailState NetworkMonitor::check_network(std::size_t index) {
  const std::vector<NetworkRail>& networks = view_.get_self().get_record().networks;
  NetworkCheck& check = checks_[index];
  const RailState state = std::exchange(check.is_acked, false) ? kUp : networks[index].state;
  const bool is_failing = check.failing_since != kNever;
  if (!networks[index].has_carrier) {
    return state == kOff && is_shared(networks[index]) ? kDown : state;
  }
  if (!is_failing && !is_check_due(check, state)) return state;
  check.checked_at = now_;
  std::vector<Contact> targets = list_targets(networks, index, check);
  if (targets.empty()) {
    check.failing_since = kNever;
    check.failure_count = 0;
    return state;
  }
  if (state == kDown || (state == kOff && !is_shared(networks[index]))) {
    check.failing_since = kNever;
    check.failure_count = 0;
    channel_.send_network_check(targets[check.target_index++ % targets.size()]);
    return state;
  }
  // The silence of a peer whose own network is down is evidence only if no other peer remains.
  const auto is_down = [this](const Contact& target) {
    const NetworkRail* remote = view_.find(target)->get_record().find_network(target.address);
    return remote && remote->state == kDown;
  };
  const auto has_responded = [&](const Contact& target) {
    return std::ranges::contains(check.responders, target.position);
  };
  const bool is_rail =
      state == kOff || check.is_required || std::ranges::any_of(targets, has_responded);
  if (!std::ranges::all_of(targets, is_down)) std::erase_if(targets, is_down);
  if (is_failing) return advance_failing_check(check, targets) ? (is_rail ? kDown : kOff) : state;
  // A constant target needs one ARP entry.
  const auto responder = std::ranges::find_if(targets, has_responded);
  channel_.send_network_check(responder == targets.end() ? targets.front() : *responder);
  check.failing_since = now_;
  return state;
}

bool NetworkMonitor::advance_failing_check(NetworkCheck& check,
                                           const std::vector<Contact>& targets) {
  const Duration timeout =
      check.responders.empty() ? kProtocol.rail_startup_timeout : kProtocol.rail_down_timeout;
  if (check.failure_count >= kProtocol.pings_until_down && now_ >= check.failing_since + timeout) {
    check.failing_since = kNever;
    check.failure_count = 0;
    check.pending.clear();
    return true;
  }
  for (int ping_count = 0; ping_count < kProtocol.rail_pings_per_tick; ++ping_count) {
    const Contact& target = targets[check.target_index++ % targets.size()];
    channel_.send_network_check(target);
    channel_.send_ping(target, Route::kUrgent);
    check.pending.push_back(target.position);
  }
  return false;
}

}  // namespace rollcall::swim
