#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace rollcall::agreement {

// The reduction of one `agree` round. The values are on the wire: add at the end only.
enum class Operation : std::uint8_t { kAnd, kOr, kMin, kMax, kSum };
inline constexpr std::array<std::string_view, 5> kOperationNames{"and", "or", "min", "max", "sum"};

constexpr Operation get_max_value(Operation /*tag*/) { return Operation::kSum; }
constexpr std::string_view get_name(Operation value) {
  return kOperationNames.at(std::size_t(value));
}

// kMin and kMax compare as signed. kSum wraps modulo 2^64.
constexpr std::int64_t reduce_values(Operation operation, std::int64_t left, std::int64_t right) {
  switch (operation) {
    case Operation::kAnd: return left & right;
    case Operation::kOr: return left | right;
    case Operation::kMin: return std::min(left, right);
    case Operation::kMax: return std::max(left, right);
    case Operation::kSum: break;
  }
  return std::int64_t(std::uint64_t(left) + std::uint64_t(right));
}

}  // namespace rollcall::agreement
