#pragma once

#include <compare>
#include <cstdint>

namespace rollcall {

// An integer that no other integer converts to implicitly, and that compares with no other strong
// type. It converts to its representation, for indexing, hashing and serialization.
template <typename Tag, typename Integer>
class StrongInteger {
 public:
  constexpr StrongInteger() = default;
  constexpr explicit StrongInteger(Integer value) : value_(value) {}
  template <typename OtherTag, typename Other>
  StrongInteger(StrongInteger<OtherTag, Other>) = delete;

  constexpr operator Integer() const { return value_; }
  [[nodiscard]] constexpr Integer get_value() const { return value_; }
  [[nodiscard]] constexpr StrongInteger get_next() const { return StrongInteger(value_ + 1); }
  constexpr StrongInteger& operator++() { return *this = get_next(); }

  auto operator<=>(const StrongInteger&) const = default;
  bool operator==(const StrongInteger&) const = default;
  template <typename OtherTag, typename Other>
  bool operator==(const StrongInteger<OtherTag, Other>&) const = delete;
  template <typename OtherTag, typename Other>
  auto operator<=>(const StrongInteger<OtherTag, Other>&) const = delete;

 private:
  Integer value_ = 0;
};

// One run of an agent under a name. A later run has a higher value; zero is none.
using Generation = StrongInteger<struct GenerationTag, std::uint64_t>;
// The version of a node's record within its generation.
using Incarnation = StrongInteger<struct IncarnationTag, std::uint32_t>;
// A worker's number within its group, from zero.
using Rank = StrongInteger<struct RankTag, std::uint32_t>;

}  // namespace rollcall
