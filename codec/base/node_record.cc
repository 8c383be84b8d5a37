#include "codec/base/node_record.h"

#include <algorithm>
#include <cassert>

namespace rollcall {

std::string pack_tags(const Tags& tags) {
  std::string packed;
  for (const auto& [key, value] : tags) {
    packed.append(key).append(1, '\0').append(value).append(1, '\0');
  }
  return packed;
}

Tags unpack_tags(std::string_view packed) {
  const auto consume_field = [&packed] {
    const std::string_view field = packed.substr(0, packed.find('\0'));
    packed.remove_prefix(std::min(field.size() + 1, packed.size()));
    return field;
  };
  Tags tags;
  while (!packed.empty()) {
    const std::string_view key = consume_field();
    tags.emplace_hint(tags.end(), key, consume_field());
  }
  return tags;
}

const NetworkRail* match_network(std::span<const NetworkRail> networks, const Address& address,
                                 std::string_view interface) {
  auto found = std::ranges::find_if(networks, [&](const NetworkRail& network) {
    return address.is_in_subnet(network.address, network.prefix_bits);
  });
  if (found == networks.end())
    found = std::ranges::find(networks, interface, &NetworkRail::interface);
  return found == networks.end() ? nullptr : &*found;
}

const NetworkRail* match_network(const NodeRecord& self, const NodeRecord& peer,
                                 const Address& address) {
  const NetworkRail* remote = peer.find_network(address);
  return match_network(self.networks, address, remote ? remote->interface : "");
}

std::vector<Address> NodeRecord::list_addresses() const {
  std::vector addresses{address};
  addresses.append_range(other_addresses);
  return addresses;
}

void NodeRecord::set_addresses(const std::vector<Address>& addresses) {
  assert(!addresses.empty() && addresses.size() <= kMaxAddresses);
  address = addresses.front();
  other_addresses.assign(addresses.begin() + 1, addresses.end());
}

bool NodeRecord::has_address(const Address& candidate) const {
  return candidate == address || std::ranges::contains(other_addresses, candidate);
}

const Address* NodeRecord::find_by_ip(const Address& source) const {
  if (source.ip == address.ip) return &address;
  const auto found = std::ranges::find(other_addresses, source.ip, &Address::ip);
  return found == other_addresses.end() ? nullptr : &*found;
}

const NetworkRail* NodeRecord::find_network(const Address& own_address) const {
  const auto found = std::ranges::find(networks, own_address, &NetworkRail::address);
  return found == networks.end() ? nullptr : &*found;
}

}  // namespace rollcall
