#include "tools/rollcall/config/endpoint.h"

#include <sys/socket.h>

#include <algorithm>
#include <format>
#include <stdexcept>

#include "codec/text/escape.h"
#include "codec/text/strings.h"
#include "transport/ip/interfaces.h"
#include "transport/ip/resolver.h"
#include "transport/os/descriptor.h"

namespace rollcall::config {
namespace {

// The name's first address that other hosts can reach, or loopback for `localhost`.
Address resolve_local_name(const std::string& name) {
  if (name == "localhost") return *Address::parse_ip("127.0.0.1", 0);
  // The resolver would read `7950` or `10.0.1` as an address.
  if (name.find_first_not_of("0123456789.") == std::string::npos || name.contains(':')) {
    throw std::invalid_argument(quote_text(name) +
                                " is not an address; write ADDR, ADDR:PORT, [IPV6]:PORT or :PORT");
  }
  const transport::Resolution resolution = transport::resolve_blocking(name, 0);
  if (resolution.addresses.empty()) {
    throw std::invalid_argument(
        std::format("cannot resolve {}: {}; give an address", quote_text(name), resolution.error));
  }
  for (const Address& address : resolution.addresses) {
    if (!transport::is_loopback(address) && !transport::is_link_local(address)) return address;
  }
  throw std::invalid_argument(quote_text(name) +
                              " resolves to loopback, which no other host can reach; give an "
                              "address, or use --iface");
}

}  // namespace

Address get_wildcard_address() {
  const Descriptor ipv6_socket(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ipv6_socket ? Address{} : *Address::parse_ip("0.0.0.0", 0);
}

std::uint16_t parse_port(const std::string& text) {
  if (const auto port = parse_unsigned<std::uint16_t>(text)) return *port;
  throw std::invalid_argument(quote_text(text) + " is not a port; give a number up to 65535");
}

Endpoint parse_endpoint(const std::string& text) {
  if (text.empty()) throw std::invalid_argument("the address is empty; give one, or leave it out");
  Endpoint endpoint;
  std::string host = text;
  const std::size_t colon = text.rfind(':');
  if (std::ranges::count(text, ':') == 1 || (colon != text.npos && text[colon - 1] == ']')) {
    endpoint.port = parse_port(text.substr(colon + 1));
    host.resize(colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  endpoint.address = Address::parse_ip(host, 0);
  if (!endpoint.address && !host.empty()) endpoint.address = resolve_local_name(host);
  return endpoint;
}

}  // namespace rollcall::config
