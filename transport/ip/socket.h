#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "codec/base/address.h"
#include "transport/os/descriptor.h"

namespace rollcall::transport {

// Socket helpers shared by the UDP and TCP transports. Failures set errno.

// Byte offset of the IPv4 address in an IPv4-mapped IPv6 address.
inline constexpr std::size_t kMappedIpv4Offset = 12;

// The sockaddr form of `address`, for a socket bound to `local`.
class SocketAddress {
 public:
  SocketAddress(const Address& address, const Address& local);

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const;

 private:
  sockaddr_in6 storage_{};
};

// `address` must have the family AF_INET or AF_INET6.
Address to_address(const sockaddr* address);
Address get_local_address(int socket);

// Opens an unbound, non-blocking, close-on-exec socket with the address family of `local`.
Descriptor open_socket(const Address& local, int type);
bool bind_socket(int socket, const Address& local);

// Opens a TCP socket bound to the IP address of `local`. Its port is assigned on connect.
Descriptor open_client_socket(const Address& local);
// Returns whether the connection is established or in progress.
bool start_connect(int socket, const Address& to, const Address& local);

// Errors are ignored: every option set this way is optional.
void set_socket_option(int socket, int level, int option, int value);

}  // namespace rollcall::transport
