#pragma once

#include <cstdint>

#include "codec/base/address.h"
#include "codec/base/bytes.h"
#include "codec/base/link.h"
#include "codec/base/node_record.h"

namespace rollcall::swim {

// The engine's network interface. Methods must not block, retry or call back into the engine;
// results are delivered later through Engine's methods.
class Network {
 public:
  virtual ~Network() = default;

  // These return false if the packet was not sent.
  virtual bool send_udp(const Address& to, ByteView packet) = 0;
  virtual bool send_psm2(const Psm2Endpoint& to, ByteView packet) = 0;
  // Sends a copy of a packet already sent by UDP, so the helper need not be woken for it.
  virtual bool send_psm2_redundant(const Psm2Endpoint& to, ByteView packet) {
    return send_psm2(to, packet);
  }

  // Starts connecting to `peer`, which send_psm2 requires. Idempotent.
  virtual void connect_psm2(const Psm2Endpoint& peer) = 0;
  // The process of `peer` has exited; no further packet is sent to it.
  virtual void forget_psm2(const Psm2Endpoint& peer) = 0;

  // Opens a link, which accepts packets immediately; Engine::on_link_ended reports its end. Returns
  // kNoLink if no local socket is available, which implies nothing about the peer or path.
  virtual LinkId open_link(const Address& to) = 0;
  virtual void send_on_link(LinkId link, ByteView packet) = 0;
  // Engine::on_link_ended is not called for `link`.
  virtual void close_link(LinkId link) = 0;

  // Attempts one new TCP connection and closes it. A result within `timeout` is delivered to
  // Engine::on_host_answered.
  virtual void check_host(const Address& to, Duration timeout) = 0;
};

}  // namespace rollcall::swim
