#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "codec/base/address.h"

namespace rollcall::transport {

// Queries of this host's network configuration. None sends a packet or blocks.

struct InterfaceAddress {
  std::string interface;
  unsigned index = 0;            // of the interface
  Address address;               // port 0
  bool running = false;          // up, with carrier
  std::uint8_t prefix_bits = 0;  // of the IPv6 form
  bool is_host_local = false;    // a bridge, or an interface for the host's containers

  bool operator==(const InterfaceAddress&) const = default;
};

// Loopback is last, and IPv4 before IPv6. Link-local IPv6 addresses are omitted, since they are
// ambiguous without a scope id. Returns nullopt on failure, as when no descriptor is free.
std::optional<std::vector<InterfaceAddress>> list_interface_addresses();

// A selector is an interface's name or a network ("192.0.2.0/24", "2001:db8::/32").

// Returns the first match of each selector, then the second of each, and so on.
std::vector<InterfaceAddress> select_addresses(const std::vector<InterfaceAddress>& addresses,
                                               const std::vector<std::string>& selectors);
// Throws a SetupError that lists the host's addresses if `selector` matches none, unless it may
// still get one: it names an existing interface, or the host has only loopback addresses so far.
void validate_selector(const std::string& selector);

// Returns the source address of packets to `peer`, with port 0, or nullopt if there is no route.
std::optional<Address> find_source_address(const Address& peer);

bool is_loopback(const Address& address);
// fe80::/10, which needs a zone id that Address cannot store.
bool is_link_local(const Address& address);
// 0.0.0.0 or ::
bool is_wildcard(const Address& address);

}  // namespace rollcall::transport
