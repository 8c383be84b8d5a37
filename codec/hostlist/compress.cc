#include <algorithm>
#include <format>
#include <map>
#include <ranges>
#include <span>

#include "codec/hostlist/expand.h"
#include "codec/hostlist/hostlist.h"
#include "codec/text/natural_order.h"
#include "codec/text/strings.h"

namespace rollcall::hostlist {
namespace {

struct PaddedNumber {
  std::size_t width = 1;
  std::uint64_t value = 0;

  [[nodiscard]] std::string to_string() const { return std::format("{:0{}}", value, width); }
  auto operator<=>(const PaddedNumber&) const = default;
};

void sort_unique(auto& items) {
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
}

// A range keeps the padding of its first number, so 9-10 and 09-10 are ranges and 9,010 is not.
std::string format_ranges(std::span<const PaddedNumber> numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() &&
           numbers[last + 1].to_string() ==
               PaddedNumber{numbers[first].width, numbers[last].value + 1}.to_string()) {
      ++last;
    }
    append_item(text, numbers[first].to_string(), ",");
    if (last > first) append_item(text, numbers[last].to_string(), "-");
  }
  return text;
}

}  // namespace

std::string compress_hosts(std::vector<std::string> names) {
  sort_unique(names);
  // Only a trailing number is compressed: Slurm 22.05 rejects text after the last bracket.
  std::map<std::string_view, std::vector<PaddedNumber>> numbers_by_stem;
  std::map<std::string, std::string, NaturalLess> terms_by_first_name;
  for (const std::string& name : names) {
    const std::size_t stem = name.find_last_not_of("0123456789") + 1;
    const std::size_t width = name.size() - stem;
    if (stem == 0 || width == 0 || width > kMaxDigits || name.contains(':')) {
      terms_by_first_name[name] = name;
    } else {
      numbers_by_stem[std::string_view(name).substr(0, stem)].push_back(
          {width, std::stoull(name.substr(stem))});
    }
  }
  for (auto& [stem, numbers] : numbers_by_stem) {
    std::ranges::sort(numbers);
    const std::string first = std::string(stem) + numbers.front().to_string();
    terms_by_first_name[first] =
        numbers.size() == 1 ? first : std::format("{}[{}]", stem, format_ranges(numbers));
  }
  return join_items(terms_by_first_name | std::views::values, ",");
}

std::string compress_numbers(std::vector<std::uint64_t> numbers) {
  sort_unique(numbers);
  const auto to_unpadded = [](std::uint64_t value) { return PaddedNumber{.value = value}; };
  return format_ranges(numbers | std::views::transform(to_unpadded) |
                       std::ranges::to<std::vector>());
}

}  // namespace rollcall::hostlist
