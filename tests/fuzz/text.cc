// Escaping, natural order, durations and key files.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "codec/crypto/key_text.h"
#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "codec/text/natural_order.h"
#include "tests/fuzz/require.h"

namespace rollcall {
namespace {

void check_escaping(std::string_view text) {
  const std::string escaped = to_printable(text);
  require_property(
      std::ranges::none_of(escaped, [](unsigned char c) { return c < ' ' || c == 0x7f; }),
      "no control character is left");
  require_property(to_printable(escaped) == escaped, "escaping is idempotent");

  std::string json;
  append_json_string(json, text);
  const auto parsed = nlohmann::json::parse(json).get<std::string>();
  require_property(parsed == text || json.contains("\\ufffd"), "UTF-8 round-trips");
}

void check_order(std::string_view text) {
  const std::size_t third = text.size() / 3;
  const std::string_view a = text.substr(0, third);
  const std::string_view b = text.substr(third, third);
  const std::string_view c = text.substr(2 * third);
  const NaturalLess less;
  require_property(int(less(a, b)) + int(less(b, a)) + int(a == b) == 1, "the order is total");
  require_property(!less(a, b) || !less(b, c) || less(a, c), "the order is transitive");
}

void check_duration(std::string_view text) {
  Duration duration{};
  try {
    duration = parse_duration(text);
  } catch (const std::invalid_argument&) {
    return;
  }
  require_property(duration >= Duration::zero(), "no duration is negative");
  require_property(parse_duration(format_duration(duration)) == duration, "a duration round-trips");
}

void check_keys(std::string_view text) {
  keys::Keyring keyring;
  try {
    keyring = keys::parse_keyring(text);
  } catch (const keys::KeyError&) {
    return;
  }
  require_property(!keyring.empty() && keyring.size() <= keys::kMaxKeys, "1 to kMaxKeys keys");
  require_property(keys::parse_keyring(keys::format_keyring(keyring)) == keyring,
                   "keys round-trip");
  const std::string updated = keys::update_keyring(text, "fuzzed cluster", {Key{}});
  require_property(keys::parse_keyring(updated) == keyring, "an update changes no other cluster");
}

}  // namespace
}  // namespace rollcall

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  rollcall::check_escaping(text);
  rollcall::check_order(text);
  rollcall::check_duration(text);
  rollcall::check_keys(text);
  return 0;
}
