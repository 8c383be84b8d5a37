#include "transport/ip/interfaces.h"

#include <ifaddrs.h>
// Include the libc header first, or the kernel header declares conflicting names.
#include <net/if.h>
//
#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <map>
#include <memory>
#include <ranges>
#include <tuple>

#include "codec/text/strings.h"
#include "transport/ip/socket.h"
#include "transport/os/setup_error.h"

namespace rollcall::transport {
namespace {

constexpr unsigned kAddressBits = 128;

struct Network {
  Address base;
  unsigned prefix_bits = kAddressBits;  // of the IPv6 form

  [[nodiscard]] bool contains(const Address& address) const {
    return address.is_in_subnet(base, prefix_bits);
  }
};

// An address without a prefix length is a single-host network.
std::optional<Network> parse_network(const std::string& text) {
  const std::size_t slash = text.find('/');
  const std::optional<Address> base = Address::parse_ip(text.substr(0, slash), 0);
  if (!base) return std::nullopt;
  if (slash == std::string::npos) return Network{*base};

  const unsigned prefix_offset = text.contains(':') ? 0 : kMappedIpv4Offset * 8;
  const auto bits = parse_unsigned<unsigned>(text.substr(slash + 1));
  if (!bits || *bits > kAddressBits - prefix_offset) return std::nullopt;
  return Network{*base, prefix_offset + *bits};
}

std::uint8_t count_prefix_bits(const Address& mask, bool is_v4) {
  const std::size_t offset = is_v4 ? kMappedIpv4Offset : 0;
  std::size_t bit_count = 8 * offset;
  for (const std::uint8_t byte : mask.ip | std::views::drop(offset))
    bit_count += std::popcount(byte);
  return bit_count;
}

// The driver does not identify a container interface: a container's own eth0 is a veth too.
bool is_host_local(int socket, std::string_view interface) {
  constexpr std::array kPrefixes{
      "br-", "cali",         "cilium", "cni",  "docker", "flannel", "kube-",        "lxc",
      "lxd", "nodelocaldns", "podman", "tunl", "veth",   "virbr",   "vxlan.calico", "weave"};
  if (std::ranges::any_of(kPrefixes,
                          [&](const char* prefix) { return interface.starts_with(prefix); }))
    return true;
  ethtool_drvinfo driver{.cmd = ETHTOOL_GDRVINFO};
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = reinterpret_cast<char*>(&driver);
  return ::ioctl(socket, SIOCETHTOOL, &request) == 0 && std::string_view(driver.driver) == "bridge";
}

}  // namespace

std::optional<std::vector<InterfaceAddress>> list_interface_addresses() {
  ifaddrs* list_head = nullptr;
  if (::getifaddrs(&list_head) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list_head, ::freeifaddrs);
  const Descriptor socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));

  std::vector<InterfaceAddress> addresses;
  for (const ifaddrs* entry = list_head; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    const Address address = to_address(entry->ifa_addr);
    if (is_link_local(address)) continue;
    addresses.push_back({entry->ifa_name, ::if_nametoindex(entry->ifa_name), address,
                         (entry->ifa_flags & IFF_LOWER_UP) != 0,
                         count_prefix_bits(to_address(entry->ifa_netmask), address.is_v4()),
                         is_host_local(socket.get(), entry->ifa_name)});
  }
  std::ranges::stable_sort(addresses, {}, [](const InterfaceAddress& entry) {
    return std::tuple(is_loopback(entry.address), !entry.address.is_v4());
  });
  return addresses;
}

std::vector<InterfaceAddress> select_addresses(const std::vector<InterfaceAddress>& addresses,
                                               const std::vector<std::string>& selectors) {
  std::multimap<int, InterfaceAddress> by_match_index;
  for (const std::string& selector : selectors) {
    const std::optional<Network> network = parse_network(selector);
    int match_index = 0;
    for (const InterfaceAddress& entry : addresses) {
      if (network ? network->contains(entry.address) : entry.interface == selector)
        by_match_index.emplace(match_index++, entry);
    }
  }
  return {std::from_range, by_match_index | std::views::values};
}

void validate_selector(const std::string& selector) {
  const std::optional<Network> network = parse_network(selector);
  if (!network && selector.contains('/')) {
    throw SetupError("'" + selector +
                     "' is not a valid network; use the form 192.0.2.0/24 or 2001:db8::/32");
  }
  const auto addresses = list_interface_addresses().value_or(std::vector<InterfaceAddress>{});
  const bool may_match_later =
      network ? std::ranges::all_of(addresses, is_loopback, &InterfaceAddress::address)
              : ::if_nametoindex(selector.c_str()) != 0;
  if (may_match_later || !select_addresses(addresses, {selector}).empty()) return;
  std::string available_addresses;
  for (const InterfaceAddress& entry : addresses)
    append_item(available_addresses, entry.interface + " " + entry.address.format_ip());
  throw SetupError(std::format("this host has no address {} '{}'; it has {}", network ? "in" : "on",
                               selector,
                               available_addresses.empty() ? "none" : available_addresses));
}

std::optional<Address> find_source_address(const Address& peer) {
  // connect() on a UDP socket only does a route lookup, so the port is arbitrary.
  const Descriptor socket = open_socket(peer, SOCK_DGRAM);
  if (!socket || !start_connect(socket.get(), {.ip = peer.ip, .port = 1}, peer))
    return std::nullopt;
  return Address{.ip = get_local_address(socket.get()).ip};
}

bool is_loopback(const Address& address) {
  static const Network v4 = *parse_network("127.0.0.0/8");
  static const Network v6 = *parse_network("::1");
  return v4.contains(address) || v6.contains(address);
}

bool is_link_local(const Address& address) {
  return address.ip[0] == 0xfe && (address.ip[1] & 0xc0) == 0x80;
}

bool is_wildcard(const Address& address) {
  return std::all_of(address.ip.begin() + (address.is_v4() ? kMappedIpv4Offset : 0),
                     address.ip.end(), [](std::uint8_t byte) { return byte == 0; });
}

}  // namespace rollcall::transport
