#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "codec/hostlist/hostlist.h"
#include "codec/text/escape.h"
#include "transport/os/file.h"

namespace rollcall::hostlist {

inline constexpr std::size_t kMaxHostFileBytes = std::size_t{64} << 20;

// Reads and parses a file or a pipe. Throws std::invalid_argument, whose text includes `path`.
inline std::vector<Host> read_host_file(const std::string& path) try {
  std::vector<Host> hosts = parse_host_file(read_file(path, kMaxHostFileBytes));
  if (hosts.empty()) throw std::invalid_argument("it names no host; write one host a line");
  return hosts;
} catch (const std::invalid_argument& error) {
  throw std::invalid_argument("host file " + quote_text(path) + ": " + error.what());
}

}  // namespace rollcall::hostlist
