#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "codec/crypto/packet_cipher.h"

namespace rollcall::keys {

// A key file has one base64 key per line. Blank lines and `#` comments are skipped.
//
// Clusters may share a file, so a change of keys adds a line of format 2, which is a comment to a
// reader of format 1: `# rollcall-keys-v2 KEY,KEY CLUSTER`. The exception is kDefaultCluster: it
// owns the plain lines, and before it first changes them it copies them to a line for
// `/other-clusters`.

inline constexpr std::string_view kDefaultCluster = "default";

inline constexpr std::size_t kMaxKeys = 8;

// The first key is the primary (encryption) key. Never empty.
using Keyring = std::vector<Key>;

// The message is one line with the cause and the fix, and never contains key material.
class KeyError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Eight hexadecimal digits.
std::string format_fingerprint(std::uint32_t fingerprint);
std::optional<std::uint32_t> parse_fingerprint(std::string_view text);

std::string format_keyring(const Keyring& keys);

// Both throw KeyError.
Keyring parse_keyring(std::string_view text, std::string_view cluster = kDefaultCluster);
// Returns `text` with `keys` for `cluster`, the same keys for all others, and no comments.
std::string update_keyring(std::string_view text, std::string_view cluster, const Keyring& keys);

}  // namespace rollcall::keys
