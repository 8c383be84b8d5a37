#include "transport/ip/socket.h"

#include <cerrno>
#include <cstring>

namespace rollcall::transport {
SocketAddress::SocketAddress(const Address& address, const Address& local) {
  if (address.is_v4() && local.is_v4()) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(address.port)};
    std::memcpy(&v4.sin_addr, &address.ip[kMappedIpv4Offset], sizeof v4.sin_addr);
    std::memcpy(&storage_, &v4, sizeof v4);
  } else {
    storage_.sin6_family = AF_INET6;
    storage_.sin6_port = htons(address.port);
    std::memcpy(&storage_.sin6_addr, address.ip.data(), address.ip.size());
  }
}

socklen_t SocketAddress::size() const {
  return storage_.sin6_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

Address to_address(const sockaddr* address) {
  Address result;
  if (address->sa_family == AF_INET) {
    sockaddr_in v4{};
    std::memcpy(&v4, address, sizeof v4);
    result.ip[kMappedIpv4Offset - 2] = result.ip[kMappedIpv4Offset - 1] = 0xff;
    std::memcpy(&result.ip[kMappedIpv4Offset], &v4.sin_addr, sizeof v4.sin_addr);
    result.port = ntohs(v4.sin_port);
  } else {
    sockaddr_in6 v6{};
    std::memcpy(&v6, address, sizeof v6);
    std::memcpy(result.ip.data(), &v6.sin6_addr, result.ip.size());
    result.port = ntohs(v6.sin6_port);
  }
  return result;
}

Address get_local_address(int socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  ::getsockname(socket, address, &size);
  return to_address(address);
}

Descriptor open_socket(const Address& local, int type) {
  Descriptor socket(
      ::socket(local.is_v4() ? AF_INET : AF_INET6, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket && !local.is_v4()) set_socket_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  return socket;
}

bool bind_socket(int socket, const Address& local) {
  const SocketAddress address(local, local);
  return ::bind(socket, address.get(), address.size()) == 0;
}

Descriptor open_client_socket(const Address& local) {
  Descriptor socket = open_socket(local, SOCK_STREAM);
  if (!socket) return {};
  set_socket_option(socket.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  if (!bind_socket(socket.get(), {.ip = local.ip})) return {};
  return socket;
}

bool start_connect(int socket, const Address& to, const Address& local) {
  const SocketAddress address(to, local);
  return ::connect(socket, address.get(), address.size()) == 0 || errno == EINPROGRESS;
}

void set_socket_option(int socket, int level, int option, int value) {
  ::setsockopt(socket, level, option, &value, sizeof value);
}

}  // namespace rollcall::transport
