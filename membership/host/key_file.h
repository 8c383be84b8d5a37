#pragma once

#include <filesystem>

#include "codec/crypto/key_text.h"

// Key files: owner-only, and written atomically. All functions throw KeyError.
namespace rollcall::keys {

Key generate_key();

// Rejects a file that other users can read or write.
Keyring read_key_file(const std::filesystem::path& file,
                      std::string_view cluster = kDefaultCluster);

// Creates `file` and its directories unless it exists; returns whether it did. Atomic, also on
// NFS: exactly one concurrent caller succeeds, and no reader sees a partial file.
bool create_key_file(const std::filesystem::path& file, const Keyring& keys);

// Stores `keys` for `cluster` alone. Readers see the old file or the new one. Writers take turns
// through FILE.lock, and may block for seconds.
void update_key_file(const std::filesystem::path& file, std::string_view cluster,
                     const Keyring& keys);

Keyring read_or_create_key_file(const std::filesystem::path& file,
                                std::string_view cluster = kDefaultCluster);

}  // namespace rollcall::keys
