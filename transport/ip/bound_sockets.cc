#include "transport/ip/bound_sockets.h"

#include <fcntl.h>
#include <netinet/tcp.h>

#include <cerrno>
#include <string>
#include <string_view>

#include "transport/ip/interfaces.h"
#include "transport/ip/socket.h"
#include "transport/os/acceptor.h"
#include "transport/os/setup_error.h"

namespace rollcall::transport {
namespace {

// Attempts to find an ephemeral port that is free for both UDP and TCP.
constexpr int kMaxBindAttempts = 32;

std::string_view get_fix_hint(int error) {
  switch (error) {
    case EADDRINUSE:
      return "stop the program that uses the port, or choose another with --bind (in a job, with "
             "--port-range)";
    case EADDRNOTAVAIL: return "give --bind one of this host's addresses, or use --iface";
    case EACCES: return "choose a port above 1023 with --bind";
    case EAFNOSUPPORT: return "this host has no IPv6, so give --bind an IPv4 address";
    case EINVAL: return "give --bind an address that is not link-local or multicast";
    case EMFILE: return "raise the limit on open files (ulimit -n)";
    default: return {};
  }
}

[[noreturn]] void throw_bind_error(const char* protocol, const Address& address) {
  const int error = errno;
  throw SetupError("bind " + address.to_string() + " for " + protocol, error, get_fix_hint(error));
}

Descriptor open_bound_socket(const Address& address, int type) {
  Descriptor socket = open_socket(address, type);
  return socket && bind_socket(socket.get(), address) ? std::move(socket) : Descriptor();
}

Descriptor open_listener(const Address& address) {
  Descriptor socket = open_socket(address, SOCK_STREAM);
  if (!socket) return {};
  // Connections of a killed previous agent may still be in TIME_WAIT on this port.
  set_socket_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  // Host checks send no data, so they neither wake the agent nor fill a stopped agent's backlog.
  set_socket_option(socket.get(), IPPROTO_TCP, TCP_DEFER_ACCEPT, 1);
  if (!bind_socket(socket.get(), address) || ::listen(socket.get(), kListenBacklog) != 0) return {};
  return socket;
}

// The kernel releases a killed process's descriptors from the highest down. An observer whose link
// closes first would find the ports still open, and have to check them again.
void raise_above_links(Descriptor& socket) {
  constexpr int kMinDescriptor = 250;  // the kernel's descriptor table grows after 256
  if (Descriptor copy{::fcntl(socket.get(), F_DUPFD_CLOEXEC, kMinDescriptor)})
    socket = std::move(copy);
}

}  // namespace

BoundSockets bind_sockets(const Address& address) {
  BoundSockets sockets;
  for (int attempt = 1; !sockets.listener; ++attempt) {
    sockets.udp = open_bound_socket(address, SOCK_DGRAM);
    if (!sockets.udp) throw_bind_error("UDP", address);
    sockets.address = get_local_address(sockets.udp.get());
    sockets.listener = open_listener(sockets.address);
    const bool can_retry = address.port == 0 && errno == EADDRINUSE && attempt < kMaxBindAttempts;
    if (!sockets.listener && !can_retry) throw_bind_error("TCP", sockets.address);
  }
  raise_above_links(sockets.udp);
  raise_above_links(sockets.listener);

  const Address any_port{.ip = address.ip};
  Address closed_address;
  for (int attempt = 1; !sockets.closed_udp_socket; ++attempt) {
    sockets.closed_socket = open_bound_socket(any_port, SOCK_STREAM);
    if (!sockets.closed_socket) throw_bind_error("TCP", any_port);
    closed_address = get_local_address(sockets.closed_socket.get());
    sockets.closed_udp_socket = open_bound_socket(closed_address, SOCK_DGRAM);
    if (!sockets.closed_udp_socket && attempt == kMaxBindAttempts)
      throw_bind_error("UDP", closed_address);
  }
  sockets.closed_port = closed_address.port;
  if (is_wildcard(address)) closed_address = *Address::parse_ip("127.0.0.1", closed_address.port);
  start_connect(sockets.closed_udp_socket.get(), closed_address, address);
  return sockets;
}

}  // namespace rollcall::transport
