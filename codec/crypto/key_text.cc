#include "codec/crypto/key_text.h"

#include <sodium.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <format>
#include <map>
#include <ranges>

#include "codec/text/strings.h"
#include "codec/text/text_file.h"

namespace rollcall::keys {
namespace {

constexpr std::size_t kFingerprintDigits = 8;
constexpr const char* kNewKeyHint = "make a key with 'rollcall key new FILE'";

constexpr std::string_view kLinePrefix = "# rollcall-keys-v";
constexpr std::string_view kLineVersion = "2 ";
constexpr std::string_view kOtherClusters = "/other-clusters";  // no cluster's name has a slash

// By cluster, with the plain lines under kDefaultCluster.
using Keyrings = std::map<std::string, Keyring, std::less<>>;

std::string encode_key(const Key& key) {
  std::array<char, sodium_base64_ENCODED_LEN(sizeof(Key), sodium_base64_VARIANT_ORIGINAL)> text{};
  return sodium_bin2base64(text.data(), text.size(), key.data(), key.size(),
                           sodium_base64_VARIANT_ORIGINAL);
}

std::optional<Key> decode_key(std::string_view text) {
  if (text.ends_with('=')) text.remove_suffix(1);
  Key key;
  std::size_t size = 0;
  const bool decoded =
      sodium_base642bin(key.data(), key.size(), text.data(), text.size(), nullptr, &size, nullptr,
                        sodium_base64_VARIANT_ORIGINAL_NO_PADDING) == 0;
  return decoded && size == key.size() ? std::optional(key) : std::nullopt;
}

void add_key(Keyring& keys, std::string_view text, std::size_t line_number) {
  const std::optional<Key> key = decode_key(text);
  if (!key) {
    throw KeyError(std::format("line {} is not 32 bytes in base64; copy the file again, or {}",
                               line_number, kNewKeyHint));
  }
  if (!std::ranges::contains(keys, *key)) keys.push_back(*key);
  if (keys.size() > kMaxKeys) {
    throw KeyError(std::format("there are more than {} keys; remove old ones", kMaxKeys));
  }
}

// `line` follows kLinePrefix.
void parse_cluster_line(Keyrings& keyrings, std::string_view line, std::size_t line_number) {
  const std::size_t space = line.find(' ', kLineVersion.size() + 1);
  if (!line.starts_with(kLineVersion) || space == std::string_view::npos) {
    throw KeyError(std::format(
        "line {} is truncated or has a later format; copy the file again, or upgrade rollcall",
        line_number));
  }
  Keyring& keys = keyrings[std::string(trim_whitespace(line.substr(space)))];
  for (const auto key :
       line.substr(0, space).substr(kLineVersion.size()) | std::views::split(',')) {
    add_key(keys, std::string_view(key), line_number);
  }
}

Keyrings parse_keyrings(std::string_view text) try {
  const std::string normalized = normalize_text(std::string(text));
  std::string_view rest = normalized;
  Keyrings keyrings;
  Keyring& plain_keys = keyrings[std::string(kDefaultCluster)];
  for (std::size_t line_number = 1; !rest.empty(); ++line_number) {
    const std::string_view line = trim_whitespace(consume_line(rest));
    if (line.starts_with(kLinePrefix)) {
      parse_cluster_line(keyrings, line.substr(kLinePrefix.size()), line_number);
    }
    const std::string sanitized = sanitize_line(line);
    const std::string_view key = trim_whitespace(
        std::string_view(sanitized).substr(0, sanitized.find_last_not_of(" \t,;") + 1));
    if (!key.empty()) add_key(plain_keys, key, line_number);
  }
  if (plain_keys.empty()) throw KeyError(std::format("there is no key; {}", kNewKeyHint));
  return keyrings;
} catch (const std::invalid_argument& error) {
  throw KeyError(error.what());
}

}  // namespace

std::string format_fingerprint(std::uint32_t fingerprint) {
  return std::format("{:0{}x}", fingerprint, kFingerprintDigits);
}

std::optional<std::uint32_t> parse_fingerprint(std::string_view text) {
  return text.size() == kFingerprintDigits ? parse_unsigned<std::uint32_t>(text, 16) : std::nullopt;
}

std::string format_keyring(const Keyring& keys) {
  return join_items(keys | std::views::transform(encode_key), "\n") + '\n';
}

Keyring parse_keyring(std::string_view text, std::string_view cluster) {
  const Keyrings keyrings = parse_keyrings(text);
  auto entry = keyrings.find(trim_whitespace(cluster));
  if (entry == keyrings.end()) entry = keyrings.find(kOtherClusters);
  if (entry == keyrings.end()) entry = keyrings.find(kDefaultCluster);
  return entry->second;
}

std::string update_keyring(std::string_view text, std::string_view cluster, const Keyring& keys) {
  Keyrings keyrings = parse_keyrings(text);
  const Keyring& plain_keys = keyrings[std::string(kDefaultCluster)];
  cluster = trim_whitespace(cluster);
  if (cluster == kDefaultCluster) keyrings.emplace(kOtherClusters, plain_keys);
  keyrings[std::string(cluster)] = keys;
  std::string result = format_keyring(plain_keys);
  for (const auto& [name, keyring] : keyrings) {
    if (name == kDefaultCluster) continue;
    result += std::format("{}{}{} {}\n", kLinePrefix, kLineVersion,
                          join_items(keyring | std::views::transform(encode_key), ","), name);
  }
  return result;
}

}  // namespace rollcall::keys
