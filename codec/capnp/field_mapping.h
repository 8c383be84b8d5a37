#pragma once

#include "third_party/capnp/kj_string.h"

#include <capnp/message.h>

#include <algorithm>
#include <concepts>
#include <functional>
#include <limits>
#include <optional>
#include <ranges>
#include <string>
#include <variant>

#include "codec/base/bytes.h"

// Converts between Cap'n Proto structs and C++ values. A codec lists each struct's fields once, for
// both directions, in an overload of map_fields() in the schema's namespace:
//
//   void map_fields(Wire<Send> auto wire, auto& value) { MAP_FIELD(Topic, value.topic); }
//
// An enum field also takes the number of known values, and optionally the value that replaces an
// unknown one.
#define MAP_FIELD(Name, ...) mapping::map_field(wire, FIELD_ACCESSORS(Name), __VA_ARGS__)
// For a std::optional, stored as the fields `name` and `hasName`.
#define MAP_OPTIONAL(Name, field) \
  mapping::map_optional(wire, FIELD_ACCESSORS(Has##Name), FIELD_ACCESSORS(Name), field)
// Returns if `variant` or the union holds this alternative. An optional member pointer selects the
// only field of `Type`, where the schema has no struct for it.
#define MAP_ALTERNATIVE(Name, variant, Type, ...)                             \
  if (mapping::map_alternative<Type>(                                         \
          wire, [](auto in) { return in.is##Name(); }, FIELD_ACCESSORS(Name), \
          variant __VA_OPT__(, ) __VA_ARGS__))                                \
  return
#define FIELD_ACCESSORS(Name)                                                       \
  mapping::Accessors {                                                              \
    [](auto in) { return in.get##Name(); }, [](auto in) { return in.has##Name(); }, \
        [](auto to, auto item) { to.set##Name(item); },                             \
        [](auto to, auto... count) { return to.init##Name(count...); }              \
  }

namespace rollcall::mapping {

template <auto kLastValue>
inline constexpr std::size_t kValueCount = std::size_t(kLastValue) + 1;

struct MalformedMessage {};
// Thrown for a value that a later release added. It discards the innermost list element or message.
struct UnknownValue {};

template <typename T, typename Struct>
concept Wire =
    std::same_as<T, typename Struct::Reader> || std::same_as<T, typename Struct::Builder>;
template <typename T>
concept Reader = capnp::kind<typename T::Reads>() == capnp::Kind::STRUCT;
template <typename T>
concept Builder = capnp::kind<typename T::Builds>() == capnp::Kind::STRUCT;

// Whether the Builder `T` omits empty fields, which read as empty anyway.
template <typename T>
constexpr bool kIsSparse = false;

template <typename Get, typename Has, typename Set, typename Init>
struct Accessors {
  Get get;
  Has has;
  Set set;
  Init init;
};

template <typename Enum>
void read_value(auto in, Enum& out, std::size_t value_count, std::same_as<Enum> auto... fallback) {
  if (std::size_t(in) >= value_count && sizeof...(fallback) == 0) throw UnknownValue{};
  out = std::size_t(in) < value_count ? Enum(in) : Enum{fallback...};
}

template <typename In, typename T>
void read_value(In in, T& out) {
  static_assert(!std::is_enum_v<T>, "an enum field needs the number of known values");
  if constexpr (Reader<In>) {
    map_fields(in, out);
  } else if constexpr (std::same_as<T, std::string>) {
    out.assign(reinterpret_cast<const char*>(in.begin()), in.size());
  } else if constexpr (std::same_as<T, Bytes> || std::same_as<T, ByteView>) {
    out = T(in.begin(), in.end());
  } else if constexpr (requires { typename T::mapped_type; }) {
    for (const auto element : in) {
      std::pair<typename T::key_type, typename T::mapped_type> entry;
      map_fields(element, entry);
      out.insert_or_assign(out.end(), std::move(entry.first), std::move(entry.second));
    }
  } else if constexpr (requires { out.emplace_back(); }) {
    out.reserve(in.size());
    for (const auto element : in) {
      try {
        read_value(element, out.emplace_back());
      } catch (const UnknownValue&) {
        out.pop_back();
      }
    }
  } else if constexpr (std::ranges::range<T>) {
    std::copy_n(in.begin(), std::min<std::size_t>(in.size(), out.size()), out.begin());
  } else if constexpr (requires { out.time_since_epoch(); }) {
    out = T(typename T::duration(in));
  } else if constexpr (!std::is_empty_v<T>) {
    out = T(in);
  }
}

// Converts `in` to the argument of the setter whose getter returns `Out`.
template <typename Out, typename T>
auto to_wire_value(const T& in) {
  if constexpr (std::same_as<Out, capnp::Text::Builder>) {
    return capnp::Text::Reader(in.data(), in.size());
  } else if constexpr (std::same_as<Out, capnp::Data::Builder>) {
    return capnp::Data::Reader(kj::arrayPtr(in.data(), in.size()).asBytes());
  } else if constexpr (requires { in.time_since_epoch(); }) {
    return in.time_since_epoch().count();
  } else if constexpr (requires { in.count(); }) {
    using Limits = std::numeric_limits<Out>;
    return Out(std::clamp<std::int64_t>(in.count(), Limits::min(), Limits::max()));
  } else if constexpr (std::is_empty_v<T>) {
    return capnp::VOID;
  } else {
    return Out(in);
  }
}

void map_field(Reader auto wire, auto field, auto& value, auto... enum_range) {
  if constexpr (requires { value.has_value(); }) {
    if (field.has(wire)) read_value(field.get(wire), value.emplace());
  } else {
    read_value(field.get(wire), value, enum_range...);
  }
}

template <Builder Struct>
void map_field(Struct wire, auto field, const auto& value, auto... /*enum_range*/) {
  using Out = decltype(field.get(wire));
  if constexpr (kIsSparse<Struct> && requires { value.empty(); }) {
    if (value.empty()) return;
  }
  if constexpr (requires { value.has_value(); }) {
    if (value) map_field(wire, field, *value);
  } else if constexpr (Builder<Out>) {
    map_fields(field.init(wire), value);
  } else if constexpr (requires { typename Out::Iterator; }) {
    Out list = field.init(wire, value.size());
    for (unsigned index = 0; const auto& element : value) {
      if constexpr (Builder<decltype(list[0])>) {
        map_fields(list[index++], element);
      } else {
        list.set(index++, to_wire_value<decltype(list[0])>(element));
      }
    }
  } else {
    field.set(wire, to_wire_value<Out>(value));
  }
}

void map_optional(auto wire, auto flag_field, auto field, auto& value) {
  bool is_present = value.has_value();
  auto content = value.value_or(std::remove_cvref_t<decltype(*value)>{});
  map_field(wire, flag_field, is_present);
  map_field(wire, field, content);
  if constexpr (Reader<decltype(wire)>) value = is_present ? std::optional(content) : std::nullopt;
}

// As std::get_if, but also searches nested variants.
template <typename T, typename Value>
const T* find_alternative(const Value& value) {
  if constexpr (std::same_as<T, Value>) return &value;
  if constexpr (requires { value.valueless_by_exception(); }) {
    return std::visit([](const auto& nested) { return find_alternative<T>(nested); }, value);
  }
  return nullptr;
}

template <typename T, typename Projection = std::identity>
bool map_alternative(auto wire, auto is_active, auto field, auto& variant, Projection member = {}) {
  if constexpr (Reader<decltype(wire)>) {
    if (!is_active(wire)) return false;
    T alternative;
    map_field(wire, field, std::invoke(member, alternative));
    variant = std::move(alternative);
    return true;
  } else {
    const T* alternative = find_alternative<T>(variant);
    if (alternative != nullptr) map_field(wire, field, std::invoke(member, *alternative));
    return alternative != nullptr;
  }
}

// Encodes `value` as one segment. If it exceeds `word_count`, it is built again at its actual size.
template <typename Root>
Bytes encode_segment(const auto& value, std::size_t word_count) {
  while (true) {
    capnp::MallocMessageBuilder builder(word_count);
    map_fields(builder.initRoot<Root>(), value);
    const auto segments = builder.getSegmentsForOutput();
    if (segments.size() == 1) return {segments[0].asBytes().begin(), segments[0].asBytes().end()};
    word_count = builder.sizeInWords();
  }
}

// Throws MalformedMessage or UnknownValue, and leaves the fields read until then in `value`.
template <typename Root>
void decode_segment(ByteView bytes, auto& value) try {
  if (bytes.empty() || bytes.size() % sizeof(capnp::word) != 0) throw MalformedMessage{};
  Bytes aligned;
  if (std::uintptr_t(bytes.data()) % alignof(capnp::word) != 0) {
    bytes = aligned = Bytes(bytes.begin(), bytes.end());
  }
  const kj::ArrayPtr<const capnp::word> segment(reinterpret_cast<const capnp::word*>(bytes.data()),
                                                bytes.size() / sizeof(capnp::word));
  // Each object is read at most twice, so the limit rejects only amplification by aliased pointers.
  capnp::SegmentArrayMessageReader reader({&segment, 1},
                                          {.traversalLimitInWords = 2 * segment.size()});
  map_fields(reader.getRoot<Root>(), value);
} catch (const kj::Exception&) {
  throw MalformedMessage{};
}

}  // namespace rollcall::mapping
