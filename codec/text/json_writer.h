#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <string>
#include <string_view>
#include <utility>

#include "codec/text/escape.h"

namespace rollcall {

// Streams one JSON value into a string, without building a tree: an event needs no allocation, and
// a view of 100,000 members no copy. The caller balances `begin_` and `end_`.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  JsonWriter& begin_object() { return open_scope('{'); }
  JsonWriter& end_object() { return close_scope('}'); }
  JsonWriter& begin_array() { return open_scope('['); }
  JsonWriter& end_array() { return close_scope(']'); }

  JsonWriter& write_key(std::string_view name) {
    write_value(name);
    out_ += ':';
    after_value_ = false;
    return *this;
  }

  JsonWriter& write_value(std::string_view text) {
    append_json_string(begin_value(), text);
    return *this;
  }

  // A bool, an integer or a finite floating-point number.
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  JsonWriter& write_value(Number number) {
    if constexpr (std::same_as<Number, bool>) {
      return write_literal(number ? "true" : "false");
    } else {
      std::array<char, 32> text{};
      return write_literal({text.data(), std::to_chars(text.begin(), text.end(), number).ptr});
    }
  }

  JsonWriter& write_null() { return write_literal("null"); }

  JsonWriter& write_field(std::string_view name, const auto& content) {
    return write_key(name).write_value(content);
  }

  // Writes null if `content` is empty or zero.
  template <typename Value>
  JsonWriter& write_field_or_null(std::string_view name, const Value& content) {
    return content == Value{} ? write_key(name).write_null() : write_field(name, content);
  }

  // A field whose value is an array of strings or numbers.
  JsonWriter& write_array_field(std::string_view name, const auto& items) {
    write_key(name).begin_array();
    for (const auto& item : items) write_value(item);
    return end_array();
  }

  // A field whose value is an object made from pairs.
  JsonWriter& write_object_field(std::string_view name, const auto& pairs) {
    write_key(name).begin_object();
    for (const auto& [inner_name, content] : pairs) write_field(inner_name, content);
    return end_object();
  }

 private:
  std::string& begin_value() { return std::exchange(after_value_, true) ? out_ += ',' : out_; }
  JsonWriter& write_literal(std::string_view text) {
    begin_value() += text;
    return *this;
  }
  JsonWriter& open_scope(char bracket) {
    begin_value() += bracket;
    after_value_ = false;
    return *this;
  }
  JsonWriter& close_scope(char bracket) {
    out_ += bracket;
    after_value_ = true;
    return *this;
  }

  std::string& out_;
  bool after_value_ = false;
};

}  // namespace rollcall
