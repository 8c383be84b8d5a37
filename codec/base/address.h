#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>

namespace rollcall {

// An agent's listen address, for both UDP and TCP. IPv4 is stored in IPv6-mapped form.
struct Address {
  std::array<std::uint8_t, 16> ip{};
  std::uint16_t port = 0;

  // Parses a numeric IPv4 or IPv6 address; never resolves a name.
  static std::optional<Address> parse_ip(const std::string& text, std::uint16_t port);

  [[nodiscard]] bool is_v4() const;
  // Whether `other` is of the same family and shares the first `prefix_bits` of the IPv6 form.
  [[nodiscard]] bool is_in_subnet(const Address& other, unsigned prefix_bits) const;
  [[nodiscard]] std::string format_ip() const;
  // "192.0.2.1:7950" or "[2001:db8::1]:7950".
  [[nodiscard]] std::string to_string() const;

  auto operator<=>(const Address&) const = default;
};

}  // namespace rollcall
