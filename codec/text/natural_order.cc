#include "codec/text/natural_order.h"

#include <algorithm>

#include "codec/text/strings.h"

namespace rollcall {
namespace {

// '/' sorts first, so that a node's workers directly follow it.
int get_sort_weight(char c) { return c == '/' ? -1 : static_cast<unsigned char>(c); }

// Consumes the number at the start of `text`, and returns it without leading zeros.
std::string_view consume_number(std::string_view& text) {
  std::size_t start = 0;
  while (start < text.size() && text[start] == '0') ++start;
  std::size_t end = start;
  while (end < text.size() && is_digit(text[end])) ++end;
  const std::string_view number = text.substr(start, end - start);
  text.remove_prefix(end);
  return number;
}

}  // namespace

std::strong_ordering compare_natural(std::string_view a, std::string_view b) {
  // Skip the common prefix, except for a number that it ends in.
  auto prefix_size = std::size_t(std::ranges::mismatch(a, b).in1 - a.begin());
  while (prefix_size > 0 && is_digit(a[prefix_size - 1])) --prefix_size;
  a.remove_prefix(prefix_size);
  b.remove_prefix(prefix_size);

  auto padding = std::strong_ordering::equal;  // tie-breaker between n01 and n1
  while (!a.empty() && !b.empty()) {
    if (is_digit(a.front()) && is_digit(b.front())) {
      const std::size_t a_size = a.size();
      const std::size_t b_size = b.size();
      const std::string_view x = consume_number(a);
      const std::string_view y = consume_number(b);
      if (x.size() != y.size()) return x.size() <=> y.size();
      if (const int order = x.compare(y); order != 0) return order <=> 0;
      if (std::is_eq(padding)) padding = (a_size - a.size()) <=> (b_size - b.size());
      continue;
    }
    if (a.front() != b.front()) return get_sort_weight(a.front()) <=> get_sort_weight(b.front());
    if (a.front() == '/' && std::is_neq(padding)) return padding;
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  const std::string_view rest = a.empty() ? b : a;
  if (std::is_neq(padding) && (rest.empty() || rest.front() == '/')) return padding;
  return a.size() <=> b.size();
}

}  // namespace rollcall
