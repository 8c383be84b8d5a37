#include "codec/text/duration.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>

#include "codec/text/escape.h"

namespace rollcall {
namespace {

using namespace std::chrono_literals;

struct Unit {
  std::string_view name;
  Duration length;
};

// Largest first. Of two names for one length, the first is the one that is printed.
constexpr std::array<Unit, 9> kUnits{{{"d", 24h},
                                      {"h", 1h},
                                      {"m", 1min},
                                      {"min", 1min},
                                      {"s", 1s},
                                      {"ms", 1ms},
                                      {"us", 1us},
                                      {"µs", 1us},
                                      {"ns", 1ns}}};
constexpr Duration kMaxDuration = 365 * 24h;

std::string format_in_unit(Duration duration, const Unit& unit) {
  return std::to_string(duration / unit.length).append(unit.name);
}

void skip_spaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
}

}  // namespace

Duration parse_duration(std::string_view text) {
  const auto make_error = [text](const char* message) {
    return std::invalid_argument(quote_text(text) + message);
  };
  std::string_view rest = text;
  skip_spaces(rest);
  double total = 0;
  do {
    double count = 0;
    const auto [end, error] =
        std::from_chars(rest.data(), rest.data() + rest.size(), count, std::chars_format::fixed);
    if (error != std::errc{} || !std::isfinite(count) || std::signbit(count) || rest.empty()) {
      throw make_error(" is not a duration; write a number and a unit, such as 250ms, 3s or 2m");
    }
    rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
    skip_spaces(rest);
    const std::string_view name = rest.substr(0, rest.find_first_of(" .0123456789"));
    const auto* unit = std::ranges::find(kUnits, name, &Unit::name);
    if (unit == kUnits.end()) {
      throw make_error(" needs a unit (us, ms, s, m or h), as in 250ms or 1.5s");
    }
    rest.remove_prefix(name.size());
    skip_spaces(rest);
    total += count * static_cast<double>(unit->length.count());
  } while (!rest.empty());
  if (total > static_cast<double>(kMaxDuration.count())) throw make_error(" is longer than a year");
  return Duration(std::llround(total));
}

std::string format_duration(Duration duration) {
  if (duration == 0s) return "0s";
  return format_in_unit(duration, *std::ranges::find_if(kUnits, [duration](const Unit& unit) {
                          return duration % unit.length == 0s;
                        }));
}

std::string format_rounded_duration(Duration duration) {
  if (duration <= 0s) return "0s";
  const auto find_largest_unit = [](Duration limit) {
    return *std::ranges::find_if(kUnits, [limit](const Unit& u) { return u.length <= limit; });
  };
  const Unit unit = find_largest_unit(duration);
  if (unit.length >= 1min) {
    const Unit next = find_largest_unit(unit.length - 1ns);
    const Duration rest = duration % unit.length;
    return format_in_unit(duration, unit) + (rest < next.length ? "" : format_in_unit(rest, next));
  }
  // Truncate instead of rounding, so that 999.9ms is never printed as 1e+03ms.
  const double count = std::chrono::duration<double>(duration) / unit.length;
  const double scale = count < 10 ? 100 : count < 100 ? 10 : 1;
  std::array<char, 32> digits{};
  char* end =
      std::to_chars(digits.begin(), digits.end(), std::floor((count * scale) + 1e-6) / scale).ptr;
  return std::string(digits.data(), end).append(unit.name);
}

}  // namespace rollcall
