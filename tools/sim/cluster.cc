#include "tools/sim/cluster.h"

#include "membership/swim/state/record_pool.h"

namespace rollcall::sim {
namespace {

using namespace std::chrono_literals;
using swim::Engine;
using Outage = InvariantChecker::Outage;

// Five times the drift of a poor crystal oscillator.
constexpr int kMaxDriftPpm = 500;
constexpr Duration kWallClockAtStart = 24h;
constexpr std::uint8_t kSubnetPrefixBits = 96 + 8;
constexpr Duration kWarmupTime = 600ms;
// This many records stay in the CPU cache while every node loads them.
constexpr std::size_t kPreloadBatchSize = 256;

// Adds `value` to `active_values` until it is undone, and keeps `setting` at their maximum.
template <typename Value>
Cluster::UndoFault raise_setting(Value& setting, std::multiset<Value>& active_values, Value value) {
  const auto entry = active_values.insert(value);
  setting = *active_values.rbegin();
  return [&, entry] {
    active_values.erase(entry);
    setting = active_values.empty() ? Value{} : *active_values.rbegin();
  };
}

}  // namespace

Cluster::Cluster(std::size_t host_count, std::uint64_t seed, const Timers& timers)
    : random_(seed),
      record_pool_(std::make_shared<swim::RecordPool>()),
      context_(host_count, random_(), timers),
      hosts_(host_count),
      service_host_count_(host_count) {}

void Cluster::add_service_checkers() {
  for (const auto make_checker : {make_message_checker, make_worker_checker})
    context_.service_checkers.push_back(make_checker(context_));
}

std::shared_ptr<groups::StatePool> Cluster::share_group_states() {
  service_host_count_ = 0;
  return group_states_ = std::make_shared<groups::StatePool>();
}

void Cluster::log_events_to(std::ostream& out) {
  context_.event_logger = [this, &out](HostId host, const std::string& event) {
    out << context_.scheduler.get_elapsed() / 1us << "us " << to_host_name(host) << ": " << event
        << '\n';
  };
}

std::vector<HostId> Cluster::pick_hosts(std::size_t host_count) {
  std::vector<HostId> hosts = list_hosts(0, get_host_count());
  for (std::size_t i = 0; i < host_count; ++i)
    std::swap(hosts[i], hosts[i + draw_random_below(get_host_count() - i)]);
  hosts.resize(host_count);
  return hosts;
}

void Cluster::start_agent(HostId host, const StartOptions& options) {
  get_network().ports[host].powered = true;
  context_.hosts[host].agent_exit_status.reset();
  // The checker identifies a host by its name.
  if (!options.name_host) context_.checker.on_started(host);
  const Duration wall_clock_offset = kWallClockAtStart + options.wall_clock_error;
  NodeRecord self{
      .name = to_host_name(options.name_host.value_or(host)),
      .generation = Generation((wall_clock_offset + context_.scheduler.get_elapsed()) / 1us),
      .closed_port = ++hosts_[host].closed_port,
      .timers = options.timers.value_or(get_timers())};
  self.set_addresses(get_network().get_addresses(host));
  Node::Options node_options{
      .config = {.name = self.name,
                 .cluster = options.cluster_name,
                 .timers = self.timers,
                 .roster = options.roster,
                 .expected_node_count = options.expected_node_count.value_or(get_host_count())},
      .settings = {.self = self,
                   .entropy = {random_(), random_(), random_()},
                   .record_pool = record_pool_},
      .has_services = host < service_host_count_,
      .drift_ppm = int(draw_random_below(2 * kMaxDriftPpm + 1)) - kMaxDriftPpm,
      .wall_clock_offset = wall_clock_offset,
      .group_states = group_states_};
  for (const HostId seed : options.seeds)
    node_options.config.seeds.push_back({to_host_name(seed), kAgentPort});
  context_.nodes[host] = std::make_shared<Node>(context_, host, std::move(node_options));
  notify_carrier(host);
  if (options.psm2) {
    const Psm2Endpoint endpoint{host + 1, std::uint32_t(random_())};
    get_node(host)->call_engine(
        [=](Engine& engine, Instant now) { engine.set_psm2_endpoint(endpoint, now); });
  }
  get_node(host)->join_cluster();
  if (host >= service_host_count_) return;
  for (const auto& checker : context_.service_checkers) checker->on_agent_started(host);
}

void Cluster::start_converged(const StartOptions& options) {
  std::vector<std::vector<NodeRecord>> batches;
  for (HostId host = 0; host < get_host_count(); ++host) {
    start_agent(host, options);
    if (host % kPreloadBatchSize == 0) batches.emplace_back();
    batches.back().push_back(get_node(host)->get_engine().get_self());
  }
  for (const std::vector<NodeRecord>& batch : batches) {
    for (const auto& node : context_.nodes)
      node->call_engine([&](Engine& engine, Instant now) { engine.preload_members(batch, now); });
  }
  run_for(kWarmupTime);
}

void Cluster::kill_agent(HostId host) {
  // The services' destructors save their state, which a killed process cannot.
  std::vector<Bytes> worker_checkpoint = context_.hosts[host].worker_checkpoint;
  context_.end_agent(host);
  context_.hosts[host].worker_checkpoint = std::move(worker_checkpoint);
}

void Cluster::power_off(HostId host) {
  get_network().ports[host].powered = false;
  kill_agent(host);
  context_.hosts[host].power_off();
}

Cluster::UndoFault Cluster::record_outage(Outage::Kind kind, const std::vector<HostId>& hosts,
                                          UndoFault undo) {
  return [this, outage = context_.checker.begin_outage(kind, hosts), undo = std::move(undo)] {
    context_.checker.end_outage(outage);
    undo();
  };
}

Cluster::UndoFault Cluster::pause_agent(HostId host) {
  get_node(host)->pause_process();
  return record_outage(Outage::Kind::kPause, {host}, [node = get_node(host)->weak_from_this()] {
    if (const auto running_node = node.lock()) running_node->resume_process();
  });
}

Cluster::UndoFault Cluster::suspend_host(HostId host) {
  return [this, host, since = get_now(), replug = unplug_host(host, false),
          resume = pause_agent(host)] {
    if (get_node(host)) get_node(host)->stop_clock_for(get_now() - since);
    replug();
    resume();
  };
}

void Cluster::set_addresses(HostId host, const std::vector<Address>& addresses) {
  get_network().set_addresses(host, addresses);
  if (const UndoFault end_outage = std::exchange(hosts_[host].end_address_outage, {})) end_outage();
  if (addresses.empty()) {
    hosts_[host].end_address_outage = record_outage(Outage::Kind::kDisconnected, {host}, [] {});
  }
  notify_carrier(host);
}

void Cluster::attach_networks(int network_count) {
  network_count_ = network_count;
  for (HostId host = 0; network_count > 1 && host < get_host_count(); ++host) {
    std::vector<Address> addresses(network_count);
    for (int subnet = 0; subnet < network_count; ++subnet)
      addresses[subnet] = make_address(subnet, host);
    set_addresses(host, addresses);
  }
}

Cluster::UndoFault Cluster::detach_network(const std::vector<HostId>& hosts, int subnet,
                                           bool carrier_lost) {
  for (const HostId host : hosts) {
    get_network().detached.emplace(host, subnet);
    if (carrier_lost) hosts_[host].subnets_without_carrier.insert(subnet);
  }
  for (const HostId host : hosts) notify_carrier(host);
  // It loses heartbeats in both directions, and justifies no verdict.
  return record_outage(Outage::Kind::kLoss, list_hosts(0, get_host_count()), [=, this] {
    for (const HostId host : hosts) {
      get_network().detached.extract({host, subnet});
      if (carrier_lost) hosts_[host].subnets_without_carrier.extract(subnet);
    }
    for (const HostId host : hosts) notify_carrier(host);
  });
}

void Cluster::notify_carrier(HostId host) {
  if (!get_node(host)) return;
  const bool is_plugged = hosts_[host].carrier_loss_count == 0;
  const std::vector<Address> addresses = get_network().get_addresses(host);
  std::vector<NetworkRail> networks;
  for (const Address& address : addresses) {
    const int subnet = get_subnet(address);
    networks.push_back({"eth" + std::to_string(subnet), address, kSubnetPrefixBits,
                        is_plugged && !hosts_[host].subnets_without_carrier.contains(subnet)});
  }
  get_node(host)->call_engine([=](Engine& engine, Instant now) {
    if (!addresses.empty()) engine.set_addresses(addresses, networks, now);
    engine.set_carrier(is_plugged, now);
  });
}

Cluster::UndoFault Cluster::unplug_host(HostId host, bool carrier_lost) {
  const auto apply_delta = [=, this](int delta) {
    hosts_[host].unplug_count += delta;
    hosts_[host].carrier_loss_count += carrier_lost ? delta : 0;
    get_network().ports[host].ethernet = hosts_[host].unplug_count == 0;
    notify_carrier(host);
  };
  apply_delta(1);
  return record_outage(Outage::Kind::kDisconnected, {host}, [=] { apply_delta(-1); });
}

Cluster::UndoFault Cluster::partition_hosts(const std::vector<HostId>& one_side) {
  const auto toggle_side = [=, this, bit = 1 << partition_count_++ % 31] {
    for (const HostId host : one_side) get_network().ports[host].partition_mask ^= bit;
  };
  toggle_side();
  return record_outage(Outage::Kind::kDisconnected, one_side, toggle_side);
}

Cluster::UndoFault Cluster::set_packet_loss(double loss_rate) {
  return record_outage(Outage::Kind::kLoss, list_hosts(0, get_host_count()),
                       raise_setting(get_network().loss_rate, loss_rates_, loss_rate));
}

Cluster::UndoFault Cluster::set_duplication(double duplication_rate) {
  return raise_setting(get_network().duplication_rate, duplication_rates_, duplication_rate);
}

Cluster::UndoFault Cluster::set_jitter(Duration jitter) {
  return raise_setting(get_network().jitter, jitters_, jitter);
}

Cluster::UndoFault Cluster::block_path(HostId from, HostId to) {
  const auto path = get_network().blocked.emplace(from, to);
  return record_outage(Outage::Kind::kOneWay, {from, to},
                       [=, this] { get_network().blocked.erase(path); });
}

Cluster::UndoFault Cluster::filter_tcp(const std::vector<HostId>& hosts,
                                       SimulatedNetwork::Firewall firewall) {
  std::vector<UndoFault> undos;
  undos.reserve(hosts.size());
  for (const HostId host : hosts) {
    undos.push_back(
        raise_setting(get_network().ports[host].firewall, hosts_[host].firewalls, firewall));
  }
  const bool resets = firewall == SimulatedNetwork::Firewall::kResetsTcp;
  return record_outage(resets ? Outage::Kind::kTcpReset : Outage::Kind::kTcpDropped, hosts,
                       [undos] {
                         for (const UndoFault& undo : undos) undo();
                       });
}

bool Cluster::run_until(const std::function<bool()>& predicate, Duration timeout,
                        Duration poll_period) {
  const Instant deadline = get_now() + timeout;
  while (!predicate()) {
    if (get_now() >= deadline) return false;
    run_for(poll_period);
  }
  return true;
}

bool Cluster::is_converged() const {
  if (!get_checker().are_views_correct()) return false;
  std::optional<std::uint64_t> digest;
  for (HostId host = 0; host < get_host_count(); ++host) {
    const Node* node = context_.find_live_node(host);
    if (node && !digest) digest = node->get_engine().get_digest();
    if (node && node->get_engine().get_digest() != digest) return false;
  }
  return describe_incorrect_view().empty();
}

std::string Cluster::describe_incorrect_view() const {
  if (!get_checker().are_views_correct()) return get_checker().describe_incorrect_view();
  for (const auto& checker : context_.service_checkers) {
    if (std::string text = checker->describe_incorrect_view(); !text.empty()) return text;
  }
  return {};
}

bool Cluster::wait_for_convergence(Duration timeout) {
  return run_until([this] { return is_converged(); }, timeout);
}

}  // namespace rollcall::sim
