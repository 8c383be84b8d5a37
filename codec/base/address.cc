#include "codec/base/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>

namespace rollcall {
namespace {

constexpr std::array<std::uint8_t, 12> kMappedPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

}  // namespace

std::optional<Address> Address::parse_ip(const std::string& text, std::uint16_t port) {
  Address address{.port = port};
  if (inet_pton(AF_INET6, text.c_str(), address.ip.data()) == 1) return address;
  std::ranges::copy(kMappedPrefix, address.ip.begin());
  if (inet_pton(AF_INET, text.c_str(), &address.ip[kMappedPrefix.size()]) == 1) return address;
  return std::nullopt;
}

bool Address::is_v4() const {
  return std::equal(kMappedPrefix.begin(), kMappedPrefix.end(), ip.begin());
}

bool Address::is_in_subnet(const Address& other, unsigned prefix_bits) const {
  const auto [byte, other_byte] = std::ranges::mismatch(ip, other.ip);
  if (byte == ip.end()) return true;
  const unsigned common_bits =
      8 * (byte - ip.begin()) + std::countl_zero(std::uint8_t(*byte ^ *other_byte));
  return common_bits >= prefix_bits && is_v4() == other.is_v4();
}

std::string Address::format_ip() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  return is_v4() ? inet_ntop(AF_INET, &ip[kMappedPrefix.size()], buffer.data(), buffer.size())
                 : inet_ntop(AF_INET6, ip.data(), buffer.data(), buffer.size());
}

std::string Address::to_string() const {
  return (is_v4() ? format_ip() : "[" + format_ip() + "]") + ":" + std::to_string(port);
}

}  // namespace rollcall
