#pragma once

#include <cstdint>
#include <string_view>

#include "codec/base/identifiers.h"

// Keys of the shared table. They are hashes, so agent and client compute them independently. With
// a million keys, about one table in twenty million has a collision.
namespace rollcall::table {

using Key = std::uint64_t;
// The key of one instance of a member; zero is none.
using Handle = StrongInteger<struct HandleTag, Key>;

// Set in every key, so that no key is zero and a handle is distinguishable from an Entry.
inline constexpr Key kKeyBit = Key{1} << 63;

// SplitMix64's finaliser.
constexpr Key make_key(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return (value ^ (value >> 31)) | kKeyBit;
}

// FNV-1a. Incremental: pass the hash of the preceding text as `state`.
constexpr std::uint64_t hash_text(std::string_view text, std::uint64_t state = 0xcbf29ce484222325) {
  for (const char character : text) state = (state ^ std::uint8_t(character)) * 0x100000001b3;
  return state;
}

// `name_hash` is the hash of the member's full name. Returns zero if it never registered.
constexpr Handle make_handle(std::uint64_t name_hash, std::uint64_t instance) {
  return Handle(instance == 0 ? 0 : make_key(make_key(name_hash) + instance));
}
constexpr Handle make_handle(std::string_view name, std::uint64_t instance) {
  return make_handle(hash_text(name), instance);
}

// No member name contains a newline, so the prefix prevents collisions.
constexpr Key make_group_key(std::string_view group) {
  return make_key(hash_text(group, hash_text("\n")));
}
constexpr Key make_rank_key(Key group, Rank rank) { return make_key(group + rank + 1); }
constexpr Key make_epid_key(std::uint64_t epid) {
  constexpr std::uint64_t kSalt = hash_text("\nepid");
  return make_key(epid + kSalt);
}

}  // namespace rollcall::table
