#include "membership/agent/peer_network.h"

#include <algorithm>
#include <ranges>
#include <system_error>
#include <utility>

namespace rollcall::agent {
namespace {

using swim::Engine;

transport::Psm2Options make_psm2_options(const Config& config) {
  transport::Psm2Options options = config.psm2;
  options.pid_link_path = config.socket + ".psm2";
  return options;
}

std::string format_port_state(PortState state) {
  return "the Omni-Path port is " + std::string(to_name(state));
}

}  // namespace

PeerNetwork::PeerNetwork(transport::EventLoop& loop, const Config& config,
                         transport::BoundSockets ports, Driver& driver, Log& log,
                         std::function<void(const transport::Psm2Status&)> on_psm2_changed)
    : config_(config),
      driver_(driver),
      log_(log),
      on_psm2_changed_(std::move(on_psm2_changed)),
      closed_port_socket_(std::move(ports.closed_socket)),
      closed_udp_socket_(std::move(ports.closed_udp_socket)),
      udp_(
          loop, std::move(ports.udp),
          [this](const Address& source, ByteView packet) {
            driver_.call_engine(
                [&](Engine& engine, Instant now) { engine.receive_udp(source, packet, now); });
          },
          [this](const Address& destination, ByteView prefix) {
            driver_.call_engine([&](Engine& engine, Instant now) {
              engine.on_udp_refused(destination, prefix, now);
            });
          }),
      links_(loop, std::move(ports.listener), make_link_receiver()),
      host_checks_(loop, ports.address,
                   [this](const Address& checked, HostCheckResult answer) {
                     driver_.call_engine([&](Engine& engine, Instant now) {
                       engine.on_host_answered(checked, answer, now);
                     });
                   }),
      psm2_(loop, make_psm2_options(config), make_psm2_receiver()),
      port_monitor_(loop, [this](PortState state) { on_port_changed(state); }),
      interfaces_(loop, [this] { publish_local_state(); }),
      addresses_(config, ports.address, interfaces_.get_addresses()) {}

void PeerNetwork::publish_local_state() {
  addresses_.update_addresses();
  log_carrier_changes();
  if (!config_.interfaces.empty()) {
    const std::vector destinations(
        std::from_range,
        addresses_.get_in_use() | std::views::transform(&transport::InterfaceAddress::address));
    udp_.restrict_destinations(destinations);
    links_.restrict_destinations(destinations);
  }
  driver_.call_engine([&](Engine& engine, Instant now) {
    engine.set_addresses(addresses_.get_addresses(), addresses_.list_networks(), now);
    engine.set_carrier(addresses_.has_carrier(engine.get_view()), now);
    engine.set_port_state(port_monitor_.get_state(), now);
  });
}

void PeerNetwork::log_carrier_changes() {
  const std::vector<std::string> previous = std::exchange(interfaces_without_carrier_, {});
  for (const transport::InterfaceAddress& entry : addresses_.get_in_use()) {
    if (!entry.running && !std::ranges::contains(interfaces_without_carrier_, entry.interface))
      interfaces_without_carrier_.push_back(entry.interface);
  }
  for (const std::string& name : interfaces_without_carrier_) {
    if (!std::ranges::contains(previous, name))
      log_.write_line(LogCategory::kWarning, name + " has lost carrier; check its cable");
  }
  for (const std::string& name : previous) {
    if (!std::ranges::contains(interfaces_without_carrier_, name) &&
        std::ranges::contains(addresses_.get_in_use(), name,
                              &transport::InterfaceAddress::interface))
      log_.write_line(LogCategory::kWarning, name + " has carrier again");
  }
}

void PeerNetwork::drain_sockets() {
  udp_.drain_packets();
  host_checks_.drain_results();
  psm2_.drain_packets();
}

void PeerNetwork::report_status(StatusSnapshot& snapshot) const {
  using enum MetricSample::Type;
  const transport::Psm2Rail::Counters psm2 = psm2_.get_counters();
  snapshot.add_samples(
      {{kGauge, "links", "TCP connections with other agents.", links_.size()},
       {kGauge, "open_host_checks", "Host checks in progress.", host_checks_.size()},
       {kCounter, "strangers_dropped", "TCP connections closed without an authentic packet.",
        links_.get_counters().unauthenticated_drop_count},
       {kCounter, "accept_errors", "TCP connections that could not be accepted.",
        links_.get_counters().accept_error_count},
       {kCounter, "udp_send_errors", "Datagrams that the kernel refused.",
        udp_.get_counters().send_error_count},
       {kGauge, "psm2_connections", "Peers connected on PSM2.", psm2.connection_count},
       {kGauge, "psm2_timed_polling", "1 if the adapter's descriptor does not wake rollcall-psm2.",
        psm2.uses_timed_polling},
       {kCounter, "psm2_helper_starts", "Starts of rollcall-psm2.", psm2.helper_start_count},
       {kCounter, "psm2_sends_without_credit", "Packets for which PSM2 had no send credit.",
        psm2.no_credit_count}});

  local::StatusReport& report = snapshot.report;
  report.rails.psm2.detail = psm2_.get_status().reason;
  if (const int error = udp_.get_counters().last_send_error) {
    report.rails.udp.detail = "the last send error was: " + std::generic_category().message(error);
  }
  for (const std::string& name : interfaces_without_carrier_)
    report.problems.push_back({"no-carrier", "", name + " has no carrier; check its cable"});
  if (!config_.interfaces.empty() && addresses_.get_in_use().empty()) {
    report.problems.push_back(
        {"no-address", "", "no address matches --iface; the agent joins once one does"});
  }
  if (port_monitor_.get_state() != PortState::kNoAdapter &&
      port_monitor_.get_state() != PortState::kActive) {
    report.problems.push_back({"port-down", "",
                               format_port_state(port_monitor_.get_state()) +
                                   "; check its cable and the fabric manager"});
  }
}

transport::LinkManager::Callbacks PeerNetwork::make_link_receiver() {
  return {.on_packet =
              [this](LinkId link, ByteView packet) {
                bool authentic = false;
                driver_.call_engine([&](Engine& engine, Instant now) {
                  authentic = engine.receive_on_link(link, packet, now);
                });
                return authentic;
              },
          .on_close =
              [this](LinkId link, LinkCloseReason cause) {
                driver_.call_engine(
                    [&](Engine& engine, Instant now) { engine.on_link_ended(link, cause, now); });
              }};
}

transport::Psm2Rail::Callbacks PeerNetwork::make_psm2_receiver() {
  return {.on_packet =
              [this](ByteView packet) {
                driver_.call_engine(
                    [&](Engine& engine, Instant now) { engine.receive_psm2(packet, now); });
              },
          .on_status_change =
              [this](const transport::Psm2Status& status) {
                driver_.call_engine([&](Engine& engine, Instant now) {
                  engine.set_psm2_endpoint(status.endpoint, now);
                });
                on_psm2_changed_(status);
              },
          .on_peer_dropped =
              [this](const Psm2Endpoint& peer, const std::string& reason) {
                log_.write_line(LogCategory::kWarning, "PSM2 is dropped for " +
                                                           driver_.nodes->get_endpoint_owner(peer) +
                                                           ", falling back to UDP: " + reason);
              }};
}

void PeerNetwork::on_port_changed(PortState state) {
  log_.write_line(LogCategory::kWarning, format_port_state(state));
  driver_.call_engine([&](Engine& engine, Instant now) { engine.set_port_state(state, now); });
}

}  // namespace rollcall::agent
