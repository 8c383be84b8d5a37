#include "tools/sim/tcp_stack.h"

#include <algorithm>

namespace rollcall::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration kSynTimeout = 1s;
constexpr int kSynRetries = 6;
constexpr Duration kDataTimeout = 200ms;
constexpr int kDataRetries = 12;

}  // namespace

void TcpStack::attach_process(HostId host, SocketHandler& socket) { hosts_[host].socket = &socket; }

void TcpStack::detach_process(HostId host) {
  HostState& state = hosts_[host];
  state.socket = nullptr;
  ++state.process_epoch;
  while (network_.ports[host].powered && !state.links.empty())
    close_link(host, state.links.begin()->first);
  state.links.clear();
}

HostCheckResult TcpStack::get_host_answer(HostId from, HostId host, const Address& address) const {
  const bool is_listening =
      (hosts_[host].socket || scheduler_.get_now() < hosts_[host].listens_until) &&
      address.port == kAgentPort && !network_.is_refused(from, address) &&
      network_.ports[host].firewall != SimulatedNetwork::Firewall::kResetsTcp;
  return is_listening ? HostCheckResult::kAccepted : HostCheckResult::kRefused;
}

void TcpStack::close_accepted_links(HostId host) {
  for (const auto& [id, link] : auto(hosts_[host].links)) {
    if (link->endpoints[1].host != host) continue;
    send_packet(host, id, {});
    end_link(host, id, LinkCloseReason::kClosed);
  }
}

LinkId TcpStack::open_link(HostId from, const Address& to) {
  const auto link = std::make_shared<Link>(Link{++last_link_, to});
  link->endpoints[0].host = from;
  hosts_[from].links[link->id] = link;
  connect_link(link, to);
  return link->id;
}

void TcpStack::connect_link(const LinkPtr& link, const Address& to) {
  const HostId from = link->endpoints[0].host;
  if (!hosts_[from].links.contains(link->id)) return;
  const auto [target, source] = network_.find_route(from, to);
  link->endpoints[1].host = target;
  link->source = source;
  const auto forward_delay = network_.sample_delay(from, target, Protocol::kTcp);
  const auto return_delay =
      forward_delay ? network_.sample_delay(target, from, Protocol::kTcp) : std::nullopt;
  if (!return_delay) {
    const int retry_count = link->endpoints[0].retry_count++;
    scheduler_.schedule_after(kSynTimeout * (1 << retry_count), [=, this] {
      retry_count < kSynRetries ? connect_link(link, to)
                                : end_link(from, link->id, LinkCloseReason::kBroken);
    });
    return;
  }
  scheduler_.schedule_after(*forward_delay + *return_delay, [=, this] {
    if (!hosts_[from].links.contains(link->id)) return;
    if (!network_.ports[target].powered) return connect_link(link, to);
    if (get_host_answer(from, target, to) == HostCheckResult::kRefused || !hosts_[target].socket) {
      return end_link(from, link->id, LinkCloseReason::kBroken);
    }
    hosts_[target].links[link->id] = link;
    link->established = true;
    link->endpoints[0].retry_count = 0;
    transmit_queue(link, 0);
  });
}

void TcpStack::send_packet(HostId from, LinkId id, ByteView packet) {
  const auto found = hosts_[from].links.find(id);
  if (found == hosts_[from].links.end()) return;
  const LinkPtr& link = found->second;
  const std::size_t side = link->endpoints[0].host == from ? 0 : 1;
  link->endpoints[side].send_queue.emplace_back(packet.begin(), packet.end());
  if (link->established && link->endpoints[side].send_queue.size() == 1) transmit_queue(link, side);
}

void TcpStack::close_link(HostId from, LinkId link) {
  send_packet(from, link, {});
  hosts_[from].links.erase(link);
}

void TcpStack::abort_link(HostId from, LinkId id) {
  const auto found = hosts_[from].links.find(id);
  if (found == hosts_[from].links.end()) return;
  const auto& endpoints = found->second->endpoints;
  send_reset(from, endpoints[endpoints[0].host == from ? 1 : 0].host, id);
  hosts_[from].links.erase(found);
}

void TcpStack::send_reset(HostId from, HostId to, LinkId link) {
  if (const auto delay = network_.sample_delay(from, to, Protocol::kTcp)) {
    scheduler_.schedule_after(*delay, [=, this] { end_link(to, link, LinkCloseReason::kBroken); });
  }
}

void TcpStack::transmit_queue(const LinkPtr& link, std::size_t side) {
  Endpoint& sender = link->endpoints[side];
  for (; !sender.send_queue.empty(); sender.send_queue.pop_front()) {
    // Another host that now has the address responds with a reset.
    const auto route = network_.find_route(sender.host, side == 0 ? link->address : link->source);
    const bool has_source = std::ranges::contains(network_.get_addresses(sender.host),
                                                  side == 0 ? link->source : link->address);
    const auto delay =
        network_.sample_delay(sender.host, has_source ? route.target : kNoHost, Protocol::kTcp);
    if (delay && route.target != link->endpoints[1 - side].host)
      return send_reset(route.target, sender.host, link->id);
    if (!delay) {
      const int retry_count = sender.retry_count++;
      scheduler_.schedule_after(kDataTimeout * (1 << retry_count), [=, this] {
        const HostId host = link->endpoints[side].host;
        if (!network_.ports[host].powered) return;
        retry_count < kDataRetries ? transmit_queue(link, side)
                                   : end_link(host, link->id, LinkCloseReason::kBroken);
      });
      return;
    }
    sender.retry_count = 0;
    sender.last_arrival = std::max(sender.last_arrival, scheduler_.get_now() + *delay);
    scheduler_.schedule_at(sender.last_arrival,
                           [=, this, packet = std::move(sender.send_queue.front())]() mutable {
                             deliver_packet(link, 1 - side, std::move(packet));
                           });
  }
}

void TcpStack::deliver_packet(const LinkPtr& link, std::size_t side, Bytes packet) {
  const HostId host = link->endpoints[side].host;
  const HostId sender = link->endpoints[1 - side].host;
  if (!hosts_[host].links.contains(link->id) ||
      (side == 1 && network_.is_refused(sender, link->address)) ||
      network_.ports[host].firewall == SimulatedNetwork::Firewall::kResetsTcp) {
    send_reset(host, sender, link->id);
  } else if (packet.empty()) {
    end_link(host, link->id, LinkCloseReason::kClosed);
  } else {
    hosts_[host].socket->on_link_packet(link->id, std::move(packet));
  }
}

void TcpStack::end_link(HostId host, LinkId link, LinkCloseReason end_reason) {
  if (hosts_[host].links.erase(link) > 0) hosts_[host].socket->on_link_ended(link, end_reason);
}

void TcpStack::check_host(HostId from, const Address& to, Duration timeout) {
  const HostId target = network_.find_route(from, to).target;
  const auto forward_delay = network_.sample_delay(from, target, Protocol::kTcp);
  if (!forward_delay) return;
  const std::uint64_t epoch = hosts_[from].process_epoch;
  scheduler_.schedule_after(*forward_delay, [=, this] {
    const auto return_delay = network_.sample_delay(target, from, Protocol::kTcp);
    if (!return_delay || *forward_delay + *return_delay > timeout) return;
    scheduler_.schedule_after(*return_delay, [=, this, answer = get_host_answer(from, target, to)] {
      if (hosts_[from].process_epoch == epoch) hosts_[from].socket->on_host_answered(to, answer);
    });
  });
}

}  // namespace rollcall::sim
