#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "codec/base/address.h"

namespace rollcall::config {

// One of this host's addresses, as the user gave it. Both `address` and `port` are optional.
struct Endpoint {
  std::optional<Address> address;  // with port 0
  std::optional<std::uint16_t> port;
};

// The address `::`, which accepts IPv4 too, or 0.0.0.0 where the kernel was booted without IPv6.
Address get_wildcard_address();

// Both throw std::invalid_argument.

// `192.0.2.1`, `n1-ib:7950`, `2001:db8::1`, `[::1]:7950` or `:7950`. Resolves a name, and blocks.
Endpoint parse_endpoint(const std::string& text);

std::uint16_t parse_port(const std::string& text);

}  // namespace rollcall::config
