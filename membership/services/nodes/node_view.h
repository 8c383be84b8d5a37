#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "codec/hostlist/host.h"
#include "codec/local/event.h"
#include "codec/local/status_report.h"
#include "membership/services/platform.h"
#include "membership/swim/listener.h"

namespace rollcall::agent {

// The nodes as clients see them: those known to the engine, and roster hosts that never joined. A
// node matches a host by name (short or qualified) or by any IP address. A failed or left roster
// node is retained until it is forgotten, so that it never becomes `missing` again.
class NodeView {
 public:
  struct Node {
    local::Member member;
    std::vector<Address> addresses;  // the primary one first; empty for a missing host
    Psm2Endpoint psm2;
    bool in_engine = false;
  };
  using Nodes = std::map<std::string, Node, std::less<>>;
  // Called after each change.
  using EventCallback = std::function<void(local::Event event)>;

  NodeView(const std::vector<Host>& roster, EventCallback on_event, WallClock wall_clock);

  void apply_change(swim::Change change, const NodeRecord& node);
  void set_isolated(bool isolated);
  // Removes a node from the roster, unless it is live.
  void forget_node(std::string_view name);

  // Records the addresses that `host` resolved to.
  void set_host_addresses(const std::string& host, const std::vector<Address>& addresses);
  // Records that `host` is an alias of `node`.
  void set_host_alias(const std::string& host, const std::string& node);
  // Sets the reason why a host is missing. An empty `reason` clears it.
  void set_missing_reason(const std::string& host, const std::string& reason);
  void set_missing_reason(const Address& address, const std::string& reason);

  [[nodiscard]] const Nodes& get_nodes() const { return nodes_; }
  [[nodiscard]] const Node* find(std::string_view name) const;
  // Returns the non-missing node whose name matches `host`, short or qualified.
  [[nodiscard]] const Node* find_by_host_name(std::string_view host) const;
  [[nodiscard]] bool has_live_node_at(const Address& address) const;
  [[nodiscard]] const local::StateCounts& get_state_counts() const { return state_counts_; }
  [[nodiscard]] std::size_t get_live_count() const;
  [[nodiscard]] bool is_isolated() const { return is_isolated_; }
  // Whether this node may be on the small side of a partition: at most half of the nodes that may
  // be running are alive in this view.
  [[nodiscard]] bool is_in_minority() const;
  // For the log: the node's name, or else the endpoint's id.
  [[nodiscard]] std::string get_endpoint_owner(const Psm2Endpoint& endpoint) const;

 private:
  using Ip = decltype(Address::ip);

  Node* find_missing(std::string_view host);
  void match_roster_hosts(Node& node);
  void remove_node(std::string_view name);
  void set_node_addresses(Node& node, std::vector<Address> addresses);
  // Returns the node that a roster host at `ip` is, or null.
  [[nodiscard]] const Node* find_by_ip(const Ip& ip) const;
  static bool can_match_by_address(const Node& node);

  EventCallback on_event_;
  WallClock wall_clock_;
  bool is_isolated_ = false;
  Nodes nodes_;
  hostlist::HostIndex<const Node*> by_host_name_;
  local::StateCounts state_counts_{};
  // An address may pass between nodes, and a container bridge has the same one on all.
  std::set<std::pair<Address, const Node*>> by_address_;
  std::multimap<Ip, std::string> hosts_by_ip_;  // hosts that were missing when resolved
  std::map<Ip, std::string> missing_reasons_;
};

}  // namespace rollcall::agent
