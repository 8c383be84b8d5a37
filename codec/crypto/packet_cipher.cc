#include "codec/crypto/packet_cipher.h"

#include <sodium.h>

#include <algorithm>
#include <boost/endian/conversion.hpp>
#include <cassert>
#include <stdexcept>

namespace rollcall {
namespace {

constexpr std::array<std::uint8_t, 3> kMagic{'r', 'c', 'l'};
constexpr std::size_t kHighestVersionOffset = 3;
constexpr std::size_t kLowestVersionOffset = 4;
constexpr std::size_t kFingerprintOffset = 5;
constexpr std::size_t kClusterOffset = 9;
constexpr std::size_t kCiphertextOffset = PacketCipher::kPrefixBytes + sizeof(Nonce);

Key compute_keyed_hash(ByteView key, std::string_view domain, std::string_view text) {
  const std::string input = std::string(domain).append(text);
  Key hash;
  crypto_generichash(hash.data(), hash.size(), reinterpret_cast<const std::uint8_t*>(input.data()),
                     input.size(), key.data(), key.size());
  return hash;
}

std::uint32_t load_u32(ByteView bytes, std::size_t offset) {
  return boost::endian::load_big_u32(&bytes[offset]);
}

}  // namespace

std::uint32_t compute_fingerprint(const Key& key) {
  return load_u32(compute_keyed_hash(key, "fingerprint", ""), 0);
}

PacketCipher::PacketCipher(std::string_view cluster, const std::vector<Key>& keys) {
  if (sodium_init() < 0) throw std::runtime_error("cannot initialize libsodium");
  // Derive a key per cluster, so that two clusters that share a key file stay isolated.
  for (const Key& key : keys)
    keys_.push_back({compute_fingerprint(key), compute_keyed_hash(key, "seal ", cluster)});
  std::ranges::copy(kMagic, prefix_.begin());
  prefix_[kHighestVersionOffset] = kHighestProtocolVersion;
  prefix_[kLowestVersionOffset] = kLowestProtocolVersion;
  boost::endian::store_big_u32(&prefix_[kFingerprintOffset], keys_.at(0).fingerprint);
  boost::endian::store_big_u32(&prefix_[kClusterOffset],
                               load_u32(compute_keyed_hash({}, "tag ", cluster), 0));
}

ByteView PacketCipher::encrypt_packet(ByteView plaintext, const Nonce& nonce,
                                      std::span<std::uint8_t> out) const {
  assert(out.size() >= plaintext.size() + kOverheadBytes);
  std::ranges::copy(nonce, std::ranges::copy(prefix_, out.begin()).out);
  crypto_aead_xchacha20poly1305_ietf_encrypt(&out[kCiphertextOffset], nullptr, plaintext.data(),
                                             plaintext.size(), prefix_.data(), prefix_.size(),
                                             nullptr, nonce.data(), keys_.front().key.data());
  return out.first(plaintext.size() + kOverheadBytes);
}

std::expected<ByteView, RejectReason> PacketCipher::decrypt_packet(
    ByteView packet, std::span<std::uint8_t> out) const {
  using enum RejectReason;
  if (packet.size() <= kLowestVersionOffset || !std::ranges::starts_with(packet, kMagic))
    return std::unexpected(kMalformed);
  if (packet[kHighestVersionOffset] < kLowestProtocolVersion ||
      packet[kLowestVersionOffset] > kHighestProtocolVersion)
    return std::unexpected(kVersionMismatch);
  if (packet.size() < kPrefixBytes) return std::unexpected(kMalformed);
  if (load_u32(packet, kClusterOffset) != load_u32(prefix_, kClusterOffset))
    return std::unexpected(kClusterMismatch);
  const auto key =
      std::ranges::find(keys_, load_u32(packet, kFingerprintOffset), &ClusterKey::fingerprint);
  if (key == keys_.end()) return std::unexpected(kKeyMismatch);
  if (packet.size() < kOverheadBytes || packet.size() - kOverheadBytes > out.size())
    return std::unexpected(kMalformed);
  const ByteView ciphertext = packet.subspan(kCiphertextOffset);
  if (crypto_aead_xchacha20poly1305_ietf_decrypt(out.data(), nullptr, nullptr, ciphertext.data(),
                                                 ciphertext.size(), packet.data(), kPrefixBytes,
                                                 &packet[kPrefixBytes], key->key.data()) != 0) {
    return std::unexpected(kForged);
  }
  return out.first(packet.size() - kOverheadBytes);
}

}  // namespace rollcall
