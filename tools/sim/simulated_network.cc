#include "tools/sim/simulated_network.h"

#include <algorithm>
#include <boost/endian/conversion.hpp>
#include <charconv>
#include <cmath>
#include <ranges>

namespace rollcall::sim {
namespace {

constexpr int kFirstSubnetOctet = 10;
constexpr std::size_t kIpv4Offset = 12;

}  // namespace

int get_subnet(const Address& address) { return address.ip[kIpv4Offset] - kFirstSubnetOctet; }

std::string to_host_name(HostId host) { return 'n' + std::to_string(host); }

HostId parse_host_name(std::string_view name) {
  HostId host = kNoHost;
  const char* end = std::to_address(name.end());
  const bool is_valid =
      name.starts_with('n') && std::from_chars(name.data() + 1, end, host).ptr == end;
  return is_valid ? host : kNoHost;
}

std::vector<HostId> list_hosts(HostId from, HostId until) {
  return {std::from_range, std::views::iota(from, until)};
}

Address to_address(HostId host) { return make_address(0, host); }

Address make_address(int subnet, std::uint32_t number) {
  Address address{.port = kAgentPort};
  address.ip[kIpv4Offset - 2] = address.ip[kIpv4Offset - 1] = 0xff;
  boost::endian::store_big_u32(&address.ip[kIpv4Offset],
                               (std::uint32_t(kFirstSubnetOctet + subnet) << 24) + number);
  return address;
}

std::vector<Address> SimulatedNetwork::get_addresses(HostId host) const {
  return addresses_.contains(host) ? addresses_.at(host) : std::vector{to_address(host)};
}

SimulatedNetwork::Route SimulatedNetwork::find_route(HostId from, const Address& to) const {
  Route route{.source = to_address(from)};
  if (const auto own = addresses_.find(from); own != addresses_.end()) {
    const auto source = std::ranges::find(own->second, get_subnet(to), get_subnet);
    if (source == own->second.end()) return route;
    route.source = *source;
    if (std::ranges::contains(own->second, to.ip, &Address::ip)) return {from, *source};
  }
  if (get_subnet(route.source) != get_subnet(to) || detached.contains({from, get_subnet(to)}))
    return route;
  const HostId number = boost::endian::load_big_u24(&to.ip[kIpv4Offset + 1]);
  const auto has_address = [&](const auto& entry) {
    return std::ranges::contains(entry.second, to.ip, &Address::ip);
  };
  auto holder = addresses_.find(number);
  if (holder == addresses_.end() && get_subnet(to) == 0 && number < ports.size())
    route.target = number;
  if (holder == addresses_.end() || !has_address(*holder))
    holder = std::ranges::find_if(addresses_, has_address);
  if (holder != addresses_.end()) route.target = holder->first;
  if (detached.contains({route.target, get_subnet(to)})) route.target = kNoHost;
  return route;
}

bool SimulatedNetwork::try_send_icmp(HostId from, HostId to, Instant now) {
  return ports[from].sends_icmp &&
         icmp_limiters_.try_emplace({from, to}, 6, std::chrono::seconds(1))
             .first->second.try_acquire(now);
}

bool SimulatedNetwork::draw_bernoulli(double probability) {
  // Standard distributions differ between libraries, and a seed must reproduce the same run.
  return probability > 0 && std::ldexp(double(random_() >> 11), -53) < probability;
}

std::optional<Duration> SimulatedNetwork::sample_delay(HostId from, HostId to, Protocol protocol) {
  if (to >= ports.size()) return std::nullopt;
  const auto can_pass = [protocol](const Port& port) {
    if (protocol == Protocol::kTcp && port.firewall == Firewall::kDropsTcp) return false;
    return port.powered && (protocol == Protocol::kPsm2 ? port.fabric : port.ethernet);
  };
  if (!can_pass(ports[from]) || !can_pass(ports[to]) ||
      ports[from].partition_mask != ports[to].partition_mask || blocked.contains({from, to}) ||
      draw_bernoulli(loss_rate)) {
    return std::nullopt;
  }
  return jitter > Duration{} ? delay + Duration(random_() % jitter.count()) : delay;
}

}  // namespace rollcall::sim
