#pragma once

#include <charconv>
#include <concepts>
#include <optional>
#include <string>
#include <string_view>

// ASCII only, independent of the locale.
namespace rollcall {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

constexpr bool is_alphanumeric(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

constexpr bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

// Returns nullopt unless `text` is all digits and its value fits in Number.
template <std::unsigned_integral Number>
std::optional<Number> parse_unsigned(std::string_view text, int base = 10) {
  Number number = 0;
  const auto [parse_end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc{} && parse_end == text.end() ? std::optional(number) : std::nullopt;
}

// Appends `item`, after `separator` unless it is the first. An empty item adds nothing.
inline void append_item(std::string& list, std::string_view item,
                        std::string_view separator = ", ") {
  if (!list.empty() && !item.empty()) list += separator;
  list += item;
}

std::string join_items(auto&& items, std::string_view separator = ", ") {
  std::string list;
  for (const auto& item : items) append_item(list, item, separator);
  return list;
}

}  // namespace rollcall
