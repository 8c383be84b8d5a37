#pragma once

#include <array>
#include <cstdint>
#include <expected>
#include <span>
#include <string_view>
#include <vector>

#include "codec/base/bytes.h"

namespace rollcall {

// Agents whose ranges overlap interoperate. A version that only adds fields or message kinds raises
// the highest, as decoders skip what they do not know; any other change raises both.
inline constexpr std::uint8_t kLowestProtocolVersion = 2;
inline constexpr std::uint8_t kHighestProtocolVersion = 2;

using Key = std::array<std::uint8_t, 32>;
using Nonce = std::array<std::uint8_t, 24>;

// Identifies a key without revealing it.
std::uint32_t compute_fingerprint(const Key& key);

// Why a packet was rejected.
enum class RejectReason : std::uint8_t {
  kMalformed,
  kVersionMismatch,
  kKeyMismatch,
  kClusterMismatch,
  kForged,
  kReplayed,
  kMisaddressed,
};
inline constexpr std::array<std::string_view, 7> kRejectReasonNames{
    "malformed", "version", "key", "cluster", "forged", "replayed", "misaddressed"};
constexpr std::string_view to_name(RejectReason value) {
  return kRejectReasonNames.at(std::size_t(value));
}

// Encrypts and authenticates peer messages for one cluster (XChaCha20-Poly1305).
//
// A packet is an unencrypted prefix (magic, version range, key fingerprint, cluster tag), the
// nonce, and the ciphertext. The prefix lets both ends diagnose a mismatch.
class PacketCipher {
 public:
  static constexpr std::size_t kPrefixBytes = 13;
  static constexpr std::size_t kOverheadBytes = kPrefixBytes + sizeof(Nonce) + 16;

  // The first key encrypts, and any key decrypts. `keys` must not be empty.
  PacketCipher(std::string_view cluster, const std::vector<Key>& keys);

  // `out` must hold plaintext.size() + kOverheadBytes. Returns the written part of `out`.
  [[nodiscard]] ByteView encrypt_packet(ByteView plaintext, const Nonce& nonce,
                                        std::span<std::uint8_t> out) const;

  // Returns the written part of `out`.
  [[nodiscard]] std::expected<ByteView, RejectReason> decrypt_packet(
      ByteView packet, std::span<std::uint8_t> out) const;

  // The prefix alone is the response to a packet with a different key, cluster or version.
  [[nodiscard]] ByteView get_prefix() const { return prefix_; }

 private:
  struct ClusterKey {
    std::uint32_t fingerprint;
    Key key;
  };
  std::vector<ClusterKey> keys_;
  std::array<std::uint8_t, kPrefixBytes> prefix_{};
};

}  // namespace rollcall
