#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "codec/base/address.h"
#include "codec/base/time.h"
#include "membership/swim/dissemination/token_bucket.h"

namespace rollcall::sim {

// Hosts are numbered from 0. Host 7 is named "n7".
using HostId = std::uint32_t;

inline constexpr HostId kNoHost = ~HostId{};
inline constexpr std::uint16_t kAgentPort = 7950;

std::string to_host_name(HostId host);
// Returns kNoHost if `name` is not a host name.
HostId parse_host_name(std::string_view name);
std::vector<HostId> list_hosts(HostId from, HostId until);
// The address that `host` starts with, in subnet 0.
Address to_address(HostId host);
Address make_address(int subnet, std::uint32_t number);
int get_subnet(const Address& address);

enum class Protocol : std::uint8_t { kUdp, kTcp, kPsm2 };

// The network between the hosts. Its fields may be changed at any time.
class SimulatedNetwork {
 public:
  enum class Firewall : std::uint8_t { kOpen, kDropsTcp, kResetsTcp };

  struct Port {
    bool powered = true;
    bool ethernet = true;
    bool fabric = true;  // Omni-Path
    Firewall firewall = Firewall::kOpen;
    bool rejects_udp = false;
    bool sends_icmp = true;
    int partition_mask = 0;  // equal within one side of a partition
  };

  SimulatedNetwork(std::size_t host_count, std::uint64_t seed) : ports(host_count), random_(seed) {}

  struct Route {
    HostId target = kNoHost;  // kNoHost if there is no route, or nobody has the address
    Address source;
  };
  // A host reaches the subnets in which it has an address. Ports are ignored.
  [[nodiscard]] Route find_route(HostId from, const Address& to) const;
  [[nodiscard]] std::vector<Address> get_addresses(HostId host) const;
  void set_addresses(HostId host, std::vector<Address> addresses) {
    addresses_[host] = std::move(addresses);
  }
  [[nodiscard]] bool is_refused(HostId from, const Address& to) const {
    return refused.contains({from, {to.ip, kAgentPort}});
  }
  // Linux's rate limit for ICMP errors from `from` to `to`.
  bool try_send_icmp(HostId from, HostId to, Instant now);

  // Returns one packet's delay, or nullopt if it is lost. Jitter reorders packets.
  std::optional<Duration> sample_delay(HostId from, HostId to, Protocol protocol);
  bool should_duplicate() { return draw_bernoulli(duplication_rate); }

  std::vector<Port> ports;
  std::multiset<std::pair<HostId, HostId>> blocked;  // from, to
  // A source host and a destination address, between which a firewall refuses TCP and UDP.
  std::set<std::pair<HostId, Address>> refused;
  std::multiset<std::pair<HostId, int>> detached;  // a host, and a subnet that it has lost
  Duration delay = std::chrono::microseconds(100);
  Duration jitter{};  // the maximum added delay
  double loss_rate = 0;
  double duplication_rate = 0;

 private:
  bool draw_bernoulli(double probability);

  std::mt19937_64 random_;
  std::map<HostId, std::vector<Address>> addresses_;  // of the hosts that set_addresses() changed
  std::map<std::pair<HostId, HostId>, swim::TokenBucket> icmp_limiters_;
};

}  // namespace rollcall::sim
