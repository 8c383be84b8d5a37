#pragma once

#include <boost/pfr/core.hpp>
#include <concepts>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "codec/base/bytes.h"

// A compact encoding of plain structs. An integer, bool or enumeration is a LEB128 varint. A
// string, vector or map is its count and its elements; a pointer has a count of 0 or 1. A variant
// is its index and its value. A struct is its fields in order.
namespace rollcall::serialization {

template <typename T, template <typename...> typename Template>
inline constexpr bool kIsInstanceOf = false;
template <template <typename...> typename Template, typename... Arguments>
inline constexpr bool kIsInstanceOf<Template<Arguments...>, Template> = true;

template <typename T>
concept ByteString = std::same_as<T, std::string> || std::same_as<T, Bytes>;

template <typename T>
void write_value(Bytes& output, const T& value) {
  if constexpr (std::integral<T> || std::is_enum_v<T>) {
    auto bits = std::uint64_t(value);
    for (; bits >= 0x80; bits >>= 7) output.push_back(std::uint8_t(bits | 0x80));
    output.push_back(std::uint8_t(bits));
  } else if constexpr (ByteString<T>) {
    write_value(output, value.size());
    output.insert(output.end(), value.begin(), value.end());
  } else if constexpr (kIsInstanceOf<T, std::vector> || kIsInstanceOf<T, std::map>) {
    write_value(output, value.size());
    for (const auto& element : value) write_value(output, element);
  } else if constexpr (kIsInstanceOf<T, std::pair>) {
    write_value(output, value.first);
    write_value(output, value.second);
  } else if constexpr (kIsInstanceOf<T, std::shared_ptr>) {
    write_value(output, value != nullptr);
    if (value) write_value(output, *value);
  } else if constexpr (kIsInstanceOf<T, std::variant>) {
    write_value(output, value.index());
    std::visit([&](const auto& alternative) { write_value(output, alternative); }, value);
  } else {
    std::apply([&](const auto&... fields) { (write_value(output, fields), ...); },
               boost::pfr::structure_tie(value));
  }
}

// Removes one varint from the front of `input`. Rejects overflow and padding.
[[gnu::always_inline]] inline bool read_varint(ByteView& input, std::uint64_t& value) {
  value = 0;
  for (unsigned shift = 0; shift < 64 && !input.empty(); shift += 7) {
    const std::uint8_t byte = input.front();
    input = input.subspan(1);
    value |= std::uint64_t(byte & 0x7f) << shift;
    if (byte < 0x80) return (byte != 0 || shift == 0) && (shift < 63 || byte == 1);
  }
  return false;
}

// An enumeration with named values declares get_max_value(); an id type does not.
template <typename T>
constexpr std::uint64_t get_max_encoded_value() {
  if constexpr (requires { get_max_value(T{}); }) {
    return std::uint64_t(get_max_value(T{}));
  } else if constexpr (std::is_enum_v<T>) {
    return std::numeric_limits<std::underlying_type_t<T>>::max();
  } else {
    return std::numeric_limits<std::conditional_t<std::is_signed_v<T>, std::uint64_t, T>>::max();
  }
}

// Removes one value from the front of `input`. Memory use is proportional to the bytes consumed.
template <typename T>
bool read_value(ByteView& input, T& value) {
  if constexpr (std::is_aggregate_v<T>) {
    return std::apply([&](auto&... fields) { return (read_value(input, fields) && ...); },
                      boost::pfr::structure_tie(value));
  } else {
    std::uint64_t number = 0;
    if (!read_varint(input, number)) return false;
    if constexpr (std::integral<T> || std::is_enum_v<T>) {
      value = T(number);
      return number <= get_max_encoded_value<T>();
    } else if constexpr (ByteString<T>) {
      if (number > input.size()) return false;
      // With any other iterator type, std::string copies through a temporary.
      const auto* first = reinterpret_cast<const T::value_type*>(input.data());
      value.assign(first, first + number);
      input = input.subspan(number);
      return true;
    } else if constexpr (kIsInstanceOf<T, std::vector>) {
      while (value.size() < number) {
        if (!read_value(input, value.emplace_back())) return false;
      }
      return true;
    } else if constexpr (kIsInstanceOf<T, std::map>) {
      while (value.size() < number) {
        typename T::key_type key{};
        if (!read_value(input, key) || (!value.empty() && key <= value.rbegin()->first)) {
          return false;
        }
        if (!read_value(input, value.try_emplace(value.end(), std::move(key))->second))
          return false;
      }
      return true;
    } else if constexpr (kIsInstanceOf<T, std::shared_ptr>) {
      if (number != 1) return number == 0;
      const auto element = std::make_shared<std::remove_const_t<typename T::element_type>>();
      value = element;
      return read_value(input, *element);
    } else {
      return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
        return ((number == kIndex && read_value(input, value.template emplace<kIndex>())) || ...);
      }(std::make_index_sequence<std::variant_size_v<T>>());
    }
  }
}

template <typename T>
Bytes serialize_value(const T& value) {
  Bytes output;
  write_value(output, value);
  return output;
}

// Returns nothing unless `input` is exactly one value.
template <typename T>
std::optional<T> deserialize_value(ByteView input) {
  T value{};
  if (!read_value(input, value) || !input.empty()) return std::nullopt;
  return value;
}

}  // namespace rollcall::serialization
