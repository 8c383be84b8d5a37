#pragma once

#include <functional>
#include <vector>

#include "membership/agent/advertised_addresses.h"
#include "membership/agent/driver.h"
#include "membership/swim/network.h"
#include "transport/ip/bound_sockets.h"
#include "transport/ip/host_checker.h"
#include "transport/ip/interface_monitor.h"
#include "transport/ip/link_manager.h"
#include "transport/ip/udp_socket.h"
#include "transport/psm2/port_monitor.h"
#include "transport/psm2/rail.h"

namespace rollcall::agent {

// The transports between agents: sends the engine's output, and delivers network events to it.
class PeerNetwork final : public swim::Network {
 public:
  // `on_psm2_changed` is called after the engine has been notified.
  PeerNetwork(transport::EventLoop& loop, const Config& config, transport::BoundSockets ports,
              Driver& driver, Log& log,
              std::function<void(const transport::Psm2Status&)> on_psm2_changed);

  // Passes the current addresses, carrier and port state to the engine. Call it once the engine
  // exists; later changes follow by themselves.
  void publish_local_state();
  // `peer` may determine the primary address. Call publish_local_state() if this returns true.
  bool add_route_hint(const Address& peer) { return addresses_.add_route_hint(peer); }
  [[nodiscard]] const AdvertisedAddresses& get_advertised() const { return addresses_; }
  void drain_sockets();

  void report_status(StatusSnapshot& snapshot) const;

  bool send_udp(const Address& to, ByteView packet) override {
    return udp_.send_packet(to, packet);
  }
  bool send_psm2(const Psm2Endpoint& to, ByteView packet) override {
    return psm2_.send_packet(to, packet);
  }
  bool send_psm2_redundant(const Psm2Endpoint& to, ByteView packet) override {
    return psm2_.send_redundant_packet(to, packet);
  }
  void connect_psm2(const Psm2Endpoint& peer) override { psm2_.connect_peer(peer); }
  void forget_psm2(const Psm2Endpoint& peer) override { psm2_.release_peer(peer); }
  LinkId open_link(const Address& to) override { return links_.open_link(to); }
  void send_on_link(LinkId link, ByteView packet) override { links_.send_packet(link, packet); }
  void close_link(LinkId link) override { links_.close_link(link); }
  void check_host(const Address& to, Duration timeout) override {
    host_checks_.start_check(to, timeout);
  }

 private:
  transport::LinkManager::Callbacks make_link_receiver();
  transport::Psm2Rail::Callbacks make_psm2_receiver();
  void log_carrier_changes();
  void on_port_changed(PortState state);

  const Config& config_;
  Driver& driver_;
  Log& log_;
  std::function<void(const transport::Psm2Status&)> on_psm2_changed_;
  Descriptor closed_port_socket_;
  Descriptor closed_udp_socket_;
  transport::UdpSocket udp_;
  transport::LinkManager links_;
  transport::HostChecker host_checks_;
  transport::Psm2Rail psm2_;
  transport::PortMonitor port_monitor_;
  transport::InterfaceMonitor interfaces_;
  AdvertisedAddresses addresses_;
  std::vector<std::string> interfaces_without_carrier_;
};

}  // namespace rollcall::agent
