#pragma once

#include <compare>
#include <string_view>

namespace rollcall {

// Natural sort order: `n2` before `n10`, and `n1/reco` directly after `n1`. Only identical strings
// compare equal.
std::strong_ordering compare_natural(std::string_view a, std::string_view b);

struct NaturalLess {
  using is_transparent = void;
  bool operator()(std::string_view a, std::string_view b) const {
    return std::is_lt(compare_natural(a, b));
  }
};

}  // namespace rollcall
