#pragma once

#include <random>

namespace rollcall::swim {

struct Random : std::mt19937_64 {
  using std::mt19937_64::mt19937_64;

  // `bound` must be positive, and small enough that modulo bias is negligible.
  std::size_t draw_below(std::size_t bound) { return (*this)() % bound; }
};

}  // namespace rollcall::swim
