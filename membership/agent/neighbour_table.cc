#include "membership/agent/neighbour_table.h"

#include <ifaddrs.h>

#include <algorithm>
#include <fstream>

#include "transport/ip/socket.h"

namespace rollcall::agent {
namespace {

struct Subnet {
  Address address;
  Address mask;

  [[nodiscard]] bool contains(const Address& other) const {
    for (std::size_t i = 0; i < mask.ip.size(); ++i) {
      if (((address.ip[i] ^ other.ip[i]) & mask.ip[i]) != 0) return false;
    }
    return address.is_v4() == other.is_v4();
  }
};

}  // namespace

NeighbourTable read_kernel_neighbour_table(bool is_v4) {
  NeighbourTable table;
  std::ifstream file(is_v4 ? "/proc/sys/net/ipv4/neigh/default/gc_thresh3"
                           : "/proc/sys/net/ipv6/neigh/default/gc_thresh3");
  if (std::size_t capacity = 0; file >> capacity) table.capacity = capacity;

  ifaddrs* interfaces = nullptr;
  if (::getifaddrs(&interfaces) != 0) return table;
  std::vector<Subnet> subnets;
  for (const ifaddrs* entry = interfaces; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr) continue;  // not an IP address
    subnets.push_back(
        {transport::to_address(entry->ifa_addr), transport::to_address(entry->ifa_netmask)});
  }
  ::freeifaddrs(interfaces);
  table.needs_entry = [subnets](const Address& peer) {
    return std::ranges::any_of(subnets,
                               [&](const Subnet& subnet) { return subnet.contains(peer); });
  };
  return table;
}

}  // namespace rollcall::agent
