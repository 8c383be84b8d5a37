#pragma once

#include <functional>
#include <optional>
#include <stdexcept>

#include "codec/base/bytes.h"
#include "codec/base/state.h"
#include "transport/ip/bound_sockets.h"
#include "transport/ip/udp_socket.h"
#include "transport/os/event_loop.h"
#include "transport/psm2/options.h"
#include "transport/psm2/rail.h"

namespace rollcall::transport {

// A common interface to one node's endpoint on either rail, for tests and benchmarks.
class RailEndpoint {
 public:
  // Trivially copyable, so that it can be passed between processes.
  struct PeerAddress {
    Address udp;
    Psm2Endpoint psm2;
  };

  struct Options {
    Rail rail = Rail::kUdp;
    Address address;  // for UDP
    Psm2Options psm2;
  };

  RailEndpoint(EventLoop& loop, const Options& options,
               const std::function<void(ByteView)>& on_packet) {
    if (options.rail == Rail::kUdp) {
      BoundSockets sockets = bind_sockets(options.address);
      address_ = sockets.address;
      udp_.emplace(loop, std::move(sockets.udp), [=](auto&, auto packet) { on_packet(packet); });
      return;
    }
    const auto on_status = [](const Psm2Status& status) {
      if (!status.endpoint) throw std::runtime_error("no PSM2 rail: " + status.reason);
    };
    psm2_.emplace(loop, options.psm2, Psm2Rail::Callbacks{on_packet, on_status, [](auto&...) {}});
  }

  [[nodiscard]] bool is_ready() const { return udp_ || psm2_->get_status().endpoint; }
  [[nodiscard]] PeerAddress get_address() const {
    return {address_, psm2_ ? psm2_->get_status().endpoint : Psm2Endpoint{}};
  }

  // Requests a connection to `to`. Returns whether at least `min_connection_count` are open.
  bool connect_peer(const PeerAddress& to, std::size_t min_connection_count = 1) {
    if (psm2_) psm2_->connect_peer(to.psm2);
    return udp_ || psm2_->get_counters().connection_count >= min_connection_count;
  }
  bool send_packet(const PeerAddress& to, ByteView packet) {
    return udp_ ? udp_->send_packet(to.udp, packet) : psm2_->send_packet(to.psm2, packet);
  }
  void drain_packets() { udp_ ? udp_->drain_packets() : void(psm2_->drain_packets()); }

 private:
  Address address_;
  std::optional<UdpSocket> udp_;
  std::optional<Psm2Rail> psm2_;
};

}  // namespace rollcall::transport
