#include "membership/agent/advertised_addresses.h"

#include <algorithm>
#include <utility>

#include "membership/swim/state/membership_view.h"

namespace rollcall::agent {

using transport::InterfaceAddress;
using transport::is_loopback;
using transport::is_wildcard;

AdvertisedAddresses::AdvertisedAddresses(const Config& config, const Address& bound,
                                         const std::vector<InterfaceAddress>& host_addresses)
    : config_(config), host_addresses_(host_addresses), bound_(bound) {
  const std::uint16_t port = config.advertise.port != 0 ? config.advertise.port : bound.port;
  if (!is_wildcard(bound)) configured_ = Address{bound.ip, port};
  if (!is_wildcard(config.advertise)) configured_ = Address{config.advertise.ip, port};
  advertised_ = {configured_.value_or(*Address::parse_ip("127.0.0.1", port))};
  update_addresses();
  for (const Host& seed : config.seeds) {
    const std::optional<Address> numeric = Address::parse_ip(seed.name, seed.port);
    if (numeric && add_route_hint(*numeric)) update_addresses();
  }
}

std::vector<InterfaceAddress> AdvertisedAddresses::list_usable() const {
  const bool has_selectors = !config_.interfaces.empty();
  std::vector<InterfaceAddress> usable;
  for (const InterfaceAddress& entry :
       has_selectors ? transport::select_addresses(host_addresses_, config_.interfaces)
                     : host_addresses_) {
    const auto& ip = entry.address.ip;
    const auto has_ip = [&](const InterfaceAddress& other) { return other.address.ip == ip; };
    if (!can_reach(entry.address) || std::ranges::any_of(usable, has_ip)) continue;
    const bool is_default_choice =
        configured_
            ? ip == (is_wildcard(bound_) ? configured_->ip : bound_.ip)
            : !is_loopback(entry.address) && (entry.running || ip == advertised_.front().ip);
    if (has_selectors || is_default_choice) usable.push_back(entry);
  }
  return usable;
}

void AdvertisedAddresses::choose_primary(std::vector<InterfaceAddress>& usable) {
  const auto move_to_front = [&](const Address& address) {
    const auto found = std::ranges::find(usable, Address{address.ip}, &InterfaceAddress::address);
    if (found != usable.end()) std::rotate(usable.begin(), found, std::next(found));
    return found != usable.end();
  };
  if (move_to_front(advertised_.front()) && is_primary_routed_) return;
  const std::optional<Address> source = route_hint_.and_then(transport::find_source_address);
  is_primary_routed_ = source && move_to_front(*source);
}

void AdvertisedAddresses::update_addresses() {
  in_use_ = list_usable();
  if (!configured_ && config_.interfaces.empty()) choose_primary(in_use_);
  if (in_use_.size() > kMaxAddresses) in_use_.resize(kMaxAddresses);
  if (configured_ || in_use_.empty()) return;
  const std::uint16_t port = advertised_.front().port;
  advertised_.clear();
  for (const InterfaceAddress& entry : in_use_) advertised_.push_back({entry.address.ip, port});
}

bool AdvertisedAddresses::add_route_hint(const Address& peer) {
  // A loopback peer can reach any local address, so it does not determine the primary one.
  if (configured_ || !config_.interfaces.empty() || is_loopback(peer) || !can_reach(peer))
    return false;
  route_hint_ = peer;
  return !is_primary_routed_;
}

bool AdvertisedAddresses::is_external(const InterfaceAddress& entry) const {
  // The primary address may be that of a bridge with the host's uplink.
  return !entry.is_host_local || !config_.interfaces.empty() || entry == in_use_.front();
}

std::vector<NetworkRail> AdvertisedAddresses::list_networks() const {
  if (configured_ || in_use_.empty()) return {};
  const bool has_selectors = !config_.interfaces.empty();
  std::vector<InterfaceAddress> entries = in_use_;
  for (const InterfaceAddress& entry : host_addresses_) {
    if (!has_selectors && !entry.running && !is_loopback(entry.address) && can_reach(entry.address))
      entries.push_back(entry);
  }
  std::vector<NetworkRail> networks;
  for (const InterfaceAddress& entry : entries) {
    // The label of an alias is "eth0:1". The kernel routes a subnet through one interface.
    const std::string interface = entry.interface.substr(0, entry.interface.find(':'));
    if (!is_external(entry) || match_network(networks, entry.address, interface)) continue;
    networks.push_back({.interface = interface,
                        .address = {entry.address.ip, advertised_.front().port},
                        .prefix_bits = entry.prefix_bits,
                        .has_carrier = entry.running,
                        .state = has_selectors ? RailState::kUp : RailState::kOff});
  }
  return networks;
}

bool AdvertisedAddresses::has_carrier(const swim::MembershipView& view) const {
  const auto leads_to_member = [&](const InterfaceAddress& entry) {
    const auto is_in_subnet = [&](const Address& address) {
      return address.is_in_subnet(entry.address, entry.prefix_bits) &&
             address.ip != entry.address.ip;
    };
    return view.find_next(0, [&](const swim::Member& member) {
      return std::ranges::any_of(member.get_record().list_addresses(), is_in_subnet);
    }) != nullptr;
  };
  const auto is_usable = [&](const InterfaceAddress& entry) {
    return entry.running && (is_external(entry) || leads_to_member(entry));
  };
  return in_use_.empty() || std::ranges::any_of(in_use_, is_usable);
}

SeedResolution AdvertisedAddresses::filter_resolution(transport::Resolution resolution) const {
  SeedResolution filtered{.error = std::move(resolution.error)};
  for (const Address& address : resolution.addresses) {
    if (is_local(address)) {
      filtered.is_self = true;
    } else if (can_reach(address)) {
      filtered.addresses.push_back(address);
    }
  }
  if (filtered.addresses.size() > kMaxAddresses) filtered.addresses.resize(kMaxAddresses);
  if (filtered.error.empty() && filtered.addresses.empty() && !filtered.is_self) {
    filtered.error = std::string("it has no ") + (bound_.is_v4() ? "IPv4" : "IPv6") +
                     " address, and this agent is bound to that address family";
  }
  return filtered;
}

bool AdvertisedAddresses::can_reach(const Address& peer) const {
  return peer.is_v4() == bound_.is_v4() || (is_wildcard(bound_) && !bound_.is_v4());
}

bool AdvertisedAddresses::is_local(const Address& address) const {
  if (address == configured_ || address == bound_) return true;
  if (address.port != bound_.port) return false;
  // Debian resolves a host's own name to 127.0.1.1. Only a cluster on loopback has peers there.
  if (is_loopback(address)) return !is_loopback(bound_);
  return is_wildcard(bound_) &&
         std::ranges::contains(host_addresses_, Address{address.ip}, &InterfaceAddress::address);
}

}  // namespace rollcall::agent
