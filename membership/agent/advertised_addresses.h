#pragma once

#include <optional>
#include <vector>

#include "codec/base/node_record.h"
#include "membership/services/platform.h"
#include "transport/ip/interfaces.h"
#include "transport/ip/resolver.h"

namespace rollcall::swim {
class MembershipView;
}

namespace rollcall::agent {

// Derives the addresses that an agent advertises from its options and from the host's addresses.
//
// The primary address is, in this order: the configured one, the first that --iface selects, the
// source of the route to a seed or peer, or any. Once it is a route's source, it stays while the
// host has it.
class AdvertisedAddresses {
 public:
  // The owner of `host_addresses` keeps it current, and calls update_addresses() after a change.
  AdvertisedAddresses(const Config& config, const Address& bound,
                      const std::vector<transport::InterfaceAddress>& host_addresses);

  void update_addresses();
  // Returns whether update_addresses() may now choose a better primary address.
  bool add_route_hint(const Address& peer);

  // The primary address is first. A host that loses all its addresses keeps advertising them.
  [[nodiscard]] const std::vector<Address>& get_addresses() const { return advertised_; }
  // The host's addresses behind get_addresses(). They differ under --advertise.
  [[nodiscard]] const std::vector<transport::InterfaceAddress>& get_in_use() const {
    return in_use_;
  }
  // The networks to monitor, as Engine::set_addresses takes them: one for each interface and
  // subnet, with or without carrier.
  [[nodiscard]] std::vector<NetworkRail> list_networks() const;
  // False only if every interface in use lacks carrier. A bridge or container interface that
  // --iface does not name counts only if it may lead to a member of `view`.
  [[nodiscard]] bool has_carrier(const swim::MembershipView& view) const;

  // Keeps the seed addresses that this agent can reach, and sets `is_self` for a local one.
  [[nodiscard]] SeedResolution filter_resolution(transport::Resolution resolution) const;

 private:
  [[nodiscard]] std::vector<transport::InterfaceAddress> list_usable() const;
  void choose_primary(std::vector<transport::InterfaceAddress>& usable);
  // Whether `entry` is known to lead to other hosts. Requires an address in use.
  [[nodiscard]] bool is_external(const transport::InterfaceAddress& entry) const;
  [[nodiscard]] bool can_reach(const Address& peer) const;
  [[nodiscard]] bool is_local(const Address& address) const;

  const Config& config_;
  const std::vector<transport::InterfaceAddress>& host_addresses_;
  Address bound_;
  std::optional<Address> configured_;  // by --advertise or --bind
  std::vector<Address> advertised_;
  std::vector<transport::InterfaceAddress> in_use_;
  std::optional<Address> route_hint_;
  bool is_primary_routed_ = false;
};

}  // namespace rollcall::agent
