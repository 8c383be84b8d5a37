#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codec/base/address.h"
#include "codec/base/identifiers.h"
#include "codec/base/state.h"
#include "codec/base/time.h"

namespace rollcall {

// An encrypted peer message, with IPv6 and UDP headers, stays within 1,400 bytes. The limits below
// ensure that any single record fits.
inline constexpr std::size_t kMaxDatagramBytes = 1352;
inline constexpr std::size_t kMaxNameBytes = 255;
inline constexpr std::size_t kMaxAddresses = 8;
inline constexpr std::size_t kMaxNetworks = 6;
inline constexpr std::size_t kMaxInterfaceNameBytes = 15;
inline constexpr std::size_t kMaxTagBytes = 512;
inline constexpr std::size_t kMaxSlotBytes = 1088;

using Tags = std::map<std::string, std::string, std::less<>>;

// The size checked against kMaxTagBytes: keys, values and two bytes per tag. Neither contains NUL.
inline std::size_t count_tag_bytes(const Tags& tags) {
  std::size_t total = 0;
  for (const auto& [key, value] : tags) total += key.size() + value.size() + 2;
  return total;
}

// The wire form of tags, in which each key and each value ends with a NUL.
std::string pack_tags(const Tags& tags);
Tags unpack_tags(std::string_view packed);

// Failure detection uses the timers that the monitored member advertises, in whole milliseconds.
struct Timers {
  std::chrono::milliseconds probe_interval{100};
  std::chrono::milliseconds fail_after{3'000};
  std::chrono::milliseconds stall_after{10'000};

  bool operator==(const Timers&) const = default;
};

// A PSM2 endpoint. An adapter reuses ids, so `epoch` distinguishes processes with the same `id`.
struct Psm2Endpoint {
  std::uint64_t id = 0;
  std::uint32_t epoch = 0;

  explicit operator bool() const { return id != 0; }
  auto operator<=>(const Psm2Endpoint&) const = default;
};

// A node's attachment to one of several IP networks, each of which is a rail.
struct NetworkRail {
  std::string interface;
  Address address;               // one of the node's
  std::uint8_t prefix_bits = 0;  // of the IPv6 form
  bool has_carrier = true;
  RailState state = RailState::kOff;

  // "udp/eth0"
  [[nodiscard]] std::string get_rail_name() const { return "udp/" + interface; }
  bool operator==(const NetworkRail&) const = default;
};

// Returns the one of a node's `networks` that leads to a peer's `address`: the one with that subnet
// or else, as in a routed network, the one named like the peer's `interface`. Null if there is
// none.
const NetworkRail* match_network(std::span<const NetworkRail> networks, const Address& address,
                                 std::string_view interface);

// A node's self-description at one incarnation, and its status as reported by the cluster.
struct NodeRecord {
  std::string name;
  Generation generation{};    // new at each start
  Incarnation incarnation{};  // raised only by the node, to refute or to change other fields
  Status status;

  Address address;                       // the primary one, which users see
  std::vector<Address> other_addresses;  // in order of preference; fewer than kMaxAddresses
  std::uint16_t closed_port =
      0;  // a port that the node holds and its kernel refuses, on TCP and UDP
  Timers timers;
  Tags tags;
  PerRail<RailState> rails{.udp = RailState::kUp};
  Psm2Endpoint psm2;
  PortState port_state = PortState::kNoAdapter;
  bool off_fabric = false;  // the PSM2 rail has been down for longer than a helper fault lasts
  std::vector<NetworkRail> networks;  // none, or two to kMaxNetworks

  // Starts with the primary address.
  [[nodiscard]] std::vector<Address> list_addresses() const;
  void set_addresses(const std::vector<Address>& addresses);
  [[nodiscard]] bool has_address(const Address& candidate) const;
  // Returns the address with the IP address of `source`, or null.
  [[nodiscard]] const Address* find_by_ip(const Address& source) const;
  // Returns the network on which this node has `own_address`, or null.
  [[nodiscard]] const NetworkRail* find_network(const Address& own_address) const;

  bool operator==(const NodeRecord&) const = default;
};

// Returns the network of `self` that leads to `peer` at `address`, or null.
const NetworkRail* match_network(const NodeRecord& self, const NodeRecord& peer,
                                 const Address& address);

}  // namespace rollcall
