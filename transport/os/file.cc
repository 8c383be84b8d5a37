#include "transport/os/file.h"

#include <fcntl.h>

#include <array>
#include <expected>
#include <stdexcept>
#include <system_error>

#include "transport/os/descriptor.h"

namespace rollcall {

std::expected<std::string, int> read_descriptor(int descriptor, std::size_t max_bytes) {
  std::string bytes;
  std::array<char, 8192> block{};
  while (const ssize_t size = TEMP_FAILURE_RETRY(::read(descriptor, block.data(), block.size()))) {
    if (size < 0) return std::unexpected(errno);
    if (bytes.size() + size > max_bytes) return std::unexpected(EFBIG);
    bytes.append(block.data(), size);
  }
  return bytes;
}

std::expected<std::string, int> try_read_file(const std::string& path, std::size_t max_bytes) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file ? read_descriptor(file.get(), max_bytes) : std::unexpected(errno);
}

std::string read_file(const std::string& path, std::size_t max_bytes) {
  auto bytes = try_read_file(path, max_bytes);
  if (bytes) return std::move(*bytes);
  const std::string limit = max_bytes >= 1 << 20 ? std::to_string(max_bytes >> 20) + " MiB"
                                                 : std::to_string(max_bytes >> 10) + " KiB";
  throw std::invalid_argument(
      (bytes.error() == EFBIG ? "it is too large, at more than " + limit
                              : std::generic_category().message(bytes.error())) +
      (bytes.error() == EACCES ? "; check its owner and its permissions" : "; check the path"));
}

bool write_all(int descriptor, ByteView bytes) {
  while (!bytes.empty()) {
    const ssize_t size = TEMP_FAILURE_RETRY(::write(descriptor, bytes.data(), bytes.size()));
    if (size < 0) return false;
    bytes = bytes.subspan(size);
  }
  return true;
}

}  // namespace rollcall
