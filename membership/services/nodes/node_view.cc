#include "membership/services/nodes/node_view.h"

#include <algorithm>
#include <utility>

namespace rollcall::agent {
namespace {

using local::EventType;
using swim::Change;

EventType to_event_type(Change change) {
  switch (change) {
    case Change::kJoined: return EventType::kJoined;
    case Change::kSuspect: return EventType::kSuspect;
    case Change::kCleared: return EventType::kCleared;
    case Change::kFailed: return EventType::kFailed;
    case Change::kLeft: return EventType::kLeft;
    case Change::kRecovered: return EventType::kRecovered;
    case Change::kUpdated: return EventType::kUpdated;
    case Change::kUdpRail:
    case Change::kPsm2Rail: return EventType::kRail;
    case Change::kAmended:
    case Change::kDropped: break;
  }
  return EventType::kAmended;
}

bool is_missing(const NodeView::Node* node) { return node->member.status.state == State::kMissing; }

}  // namespace

NodeView::NodeView(const std::vector<Host>& roster, EventCallback on_event, WallClock wall_clock)
    : on_event_(std::move(on_event)), wall_clock_(std::move(wall_clock)) {
  const local::WallTime now = wall_clock_();
  for (const Host& host : roster) {
    const auto [entry, is_new] = nodes_.try_emplace(host.name);
    if (is_new) by_host_name_.insert(host.name, &entry->second);
    entry->second.member = {
        .name = host.name, .status = {State::kMissing}, .since = now, .on_roster = true};
  }
  state_counts_[std::size_t(State::kMissing)] = nodes_.size();
}

void NodeView::apply_change(Change change, const NodeRecord& node) {
  if (change == Change::kDropped) {
    const auto entry = nodes_.find(node.name);
    if (entry == nodes_.end()) return;
    entry->second.in_engine = false;
    if (!entry->second.member.on_roster || node.status.reason == Reason::kForgotten) {
      remove_node(node.name);
    }
    return;
  }

  const auto [entry, is_new] = nodes_.try_emplace(node.name);
  Node& record = entry->second;
  if (is_new) by_host_name_.insert(node.name, &record);
  local::Member& member = record.member;
  EventType type = to_event_type(change);
  // The engine reports an instance that it had dropped as new, but clients have already seen it.
  if (!is_new && !record.in_engine && member.instance == node.generation) {
    type = node.status.is_live() ? EventType::kRecovered : EventType::kAmended;
  }

  const bool is_same_instance = member.instance == node.generation;
  if (!is_new) --state_counts_.at(std::size_t(member.status.state));
  ++state_counts_.at(std::size_t(node.status.state));
  if (is_new || change == Change::kJoined || member.status.state != node.status.state) {
    member.since = wall_clock_();
  }
  record.in_engine = true;
  record.psm2 = node.psm2;
  member.name = node.name;
  member.instance = node.generation;
  member.status = node.status;
  member.tags = node.tags;
  member.detail.clear();
  member.rails = node.rails;
  member.port_state = node.port_state;
  const std::vector<local::NamedRail> previous_networks = std::exchange(member.networks, {});
  for (const NetworkRail& network : node.networks) {
    if (network.state != RailState::kOff)
      member.networks.push_back({network.get_rail_name(), network.state});
  }
  if (std::vector<Address> addresses = node.list_addresses();
      addresses != record.addresses || change == Change::kJoined || change == Change::kRecovered) {
    member.address = node.address.to_string();
    set_node_addresses(record, std::move(addresses));
    match_roster_hosts(record);
  }
  on_event_({.type = type,
             .member = member,
             .rail = change == Change::kPsm2Rail ? Rail::kPsm2 : Rail::kUdp});
  if (!is_same_instance || !node.status.is_live()) return;
  for (const auto& [name, state] : member.networks) {
    const bool was_down =
        std::ranges::contains(previous_networks, local::NamedRail{name, RailState::kDown});
    if (was_down != (state == RailState::kDown))
      on_event_({.type = EventType::kRail, .member = member, .network = name});
  }
}

void NodeView::set_isolated(bool isolated) {
  is_isolated_ = isolated;
  on_event_({.type = isolated ? EventType::kIsolated : EventType::kConnected});
}

void NodeView::forget_node(std::string_view name) {
  const auto entry = nodes_.find(name);
  if (entry == nodes_.end() || entry->second.member.status.is_live()) return;
  entry->second.member.on_roster = false;
  if (!entry->second.in_engine) remove_node(name);
}

void NodeView::set_host_addresses(const std::string& host, const std::vector<Address>& addresses) {
  if (find_missing(host) == nullptr) return;
  std::string reason;
  for (const Address& address : addresses) {
    if (const Node* match = find_by_ip(address.ip)) return set_host_alias(host, match->member.name);
    const auto [first, last] = hosts_by_ip_.equal_range(address.ip);
    if (std::none_of(first, last, [&](const auto& entry) { return entry.second == host; })) {
      hosts_by_ip_.emplace(address.ip, host);
    }
    if (missing_reasons_.contains(address.ip)) reason = missing_reasons_[address.ip];
  }
  set_missing_reason(host, reason);
}

void NodeView::set_host_alias(const std::string& host, const std::string& node) {
  const auto entry = nodes_.find(node);
  if (find_missing(host) == nullptr || entry == nodes_.end() || is_missing(&entry->second)) return;
  remove_node(host);
  local::Member& member = entry->second.member;
  if (!std::exchange(member.on_roster, true))
    on_event_({.type = EventType::kAmended, .member = member});
}

void NodeView::set_missing_reason(const std::string& host, const std::string& reason) {
  Node* node = find_missing(host);
  if (node == nullptr || node->member.detail == reason) return;
  node->member.detail = reason;
  on_event_({.type = EventType::kAmended, .member = node->member});
}

void NodeView::set_missing_reason(const Address& address, const std::string& reason) {
  if (reason.empty()) {
    missing_reasons_.erase(address.ip);
  } else {
    missing_reasons_[address.ip] = reason;
  }
  for (auto [host, last] = hosts_by_ip_.equal_range(address.ip); host != last; ++host) {
    set_missing_reason(host->second, reason);
  }
}

const NodeView::Node* NodeView::find(std::string_view name) const {
  const auto entry = nodes_.find(name);
  return entry == nodes_.end() ? nullptr : &entry->second;
}

const NodeView::Node* NodeView::find_by_host_name(std::string_view host) const {
  if (const Node* exact = find(host)) return is_missing(exact) ? nullptr : exact;
  const auto* match = by_host_name_.find_if(host, std::not_fn(is_missing));
  return match != nullptr ? *match : nullptr;
}

bool NodeView::has_live_node_at(const Address& address) const {
  for (auto entry = by_address_.lower_bound({address, nullptr});
       entry != by_address_.end() && entry->first == address; ++entry) {
    if (entry->second->member.status.is_live()) return true;
  }
  return false;
}

// The address of a dead node that the roster already lists may have passed to another roster host.
bool NodeView::can_match_by_address(const Node& node) {
  return node.member.status.is_live() || !node.member.on_roster;
}

const NodeView::Node* NodeView::find_by_ip(const Ip& ip) const {
  // The name breaks ties, since the order of pointers differs between runs.
  const auto get_sort_key = [](const Node* node) {
    return std::pair(!node->member.status.is_live(), std::string_view(node->member.name));
  };
  const Node* match = nullptr;
  for (auto entry = by_address_.lower_bound({{.ip = ip}, nullptr});
       entry != by_address_.end() && entry->first.ip == ip; ++entry) {
    const Node* node = entry->second;
    if (can_match_by_address(*node) && (!match || get_sort_key(node) < get_sort_key(match)))
      match = node;
  }
  return match;
}

std::string NodeView::get_endpoint_owner(const Psm2Endpoint& endpoint) const {
  for (const auto& [name, node] : nodes_) {
    if (node.psm2 == endpoint) return name;
  }
  return "endpoint " + std::to_string(endpoint.id);
}

std::size_t NodeView::get_live_count() const {
  return state_counts_[std::size_t(State::kAlive)] + state_counts_[std::size_t(State::kSuspect)];
}

bool NodeView::is_in_minority() const {
  const std::size_t alive_count = state_counts_[std::size_t(State::kAlive)];
  if (2 * alive_count > nodes_.size()) return false;
  std::size_t silent_count = state_counts_[std::size_t(State::kSuspect)];
  for (const auto& [name, node] : nodes_) {
    const auto [state, reason] = node.member.status;
    silent_count +=
        state == State::kFailed && (reason == Reason::kUnreachable || reason == Reason::kStalled);
  }
  const std::size_t unseen_count = silent_count + state_counts_[std::size_t(State::kMissing)];
  // A job of which exactly half started shows no sign of a partition, and may exclude the rest.
  return unseen_count > alive_count || (unseen_count == alive_count && silent_count > 0);
}

NodeView::Node* NodeView::find_missing(std::string_view host) {
  const auto entry = nodes_.find(host);
  return entry != nodes_.end() && is_missing(&entry->second) ? &entry->second : nullptr;
}

void NodeView::match_roster_hosts(Node& node) {
  const auto match_host = [&](const Node* host) {
    if (host == nullptr) return;
    node.member.on_roster = true;
    remove_node(host->member.name);
  };
  if (const auto* host = by_host_name_.find_if(node.member.name, is_missing)) match_host(*host);
  if (!can_match_by_address(node)) return;
  for (const Address& address : node.addresses) {
    const auto [first, last] = hosts_by_ip_.equal_range(address.ip);
    for (auto host = first; host != last; ++host) match_host(find_missing(host->second));
    hosts_by_ip_.erase(first, last);
  }
}

void NodeView::remove_node(std::string_view name) {
  auto entry = nodes_.extract(nodes_.find(name));
  Node& node = entry.mapped();
  by_host_name_.erase_if(name, [&node](const Node* other) { return other == &node; });
  --state_counts_.at(std::size_t(node.member.status.state));
  set_node_addresses(node, {});
  on_event_({.type = EventType::kDropped, .member = std::move(node.member)});
}

void NodeView::set_node_addresses(Node& node, std::vector<Address> addresses) {
  for (const Address& address : node.addresses) by_address_.erase({address, &node});
  node.addresses = std::move(addresses);
  for (const Address& address : node.addresses) by_address_.emplace(address, &node);
}

}  // namespace rollcall::agent
