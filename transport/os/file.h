#pragma once

#include <expected>
#include <string>

#include "codec/base/bytes.h"

namespace rollcall {

// Reads until end of file. The error is an errno; EFBIG if there are more than `max_bytes`.
std::expected<std::string, int> read_descriptor(int descriptor, std::size_t max_bytes);

// The same for the file at `path`.
std::expected<std::string, int> try_read_file(const std::string& path, std::size_t max_bytes);

// Reads a file or a pipe that the user named, of up to `max_bytes`, a multiple of 1 KiB. Throws
// std::invalid_argument, whose message has the cause and the fix, but not the path.
std::string read_file(const std::string& path, std::size_t max_bytes);

// Repeats partial writes. Returns false, with errno set, if one fails.
[[nodiscard]] bool write_all(int descriptor, ByteView bytes);

}  // namespace rollcall
