#pragma once

#include <cstdint>

#include "codec/base/address.h"
#include "transport/os/descriptor.h"

namespace rollcall::transport {

// The sockets that make an agent reachable.
struct BoundSockets {
  Address address;  // as bound, with the assigned port
  std::uint16_t closed_port = 0;

  Descriptor udp;       // for UdpSocket
  Descriptor listener;  // for LinkManager
  // Bound but not listening, so the kernel refuses connections even under load. Keep it open.
  Descriptor closed_socket;
  // The same port for UDP. It is connected to itself, so the kernel refuses other senders.
  Descriptor closed_udp_socket;
};

// Binds `address` for UDP and TCP, and an ephemeral port as closed_port. Port 0 selects one that is
// free for both protocols. The address :: also accepts IPv4. Throws SetupError.
BoundSockets bind_sockets(const Address& address);

}  // namespace rollcall::transport
