#include "tools/rollcall/run/loader.h"

#include <fcntl.h>

#include <array>

#include "transport/os/descriptor.h"
#include "transport/os/file.h"
#include "transport/os/process.h"

namespace rollcall::run {
namespace {

constexpr std::size_t kMaxListingBytes = std::size_t{256} << 10;

// `program` is passed as the script's $0, and never interpolated into the script.
std::string list_libraries(const std::string& program) {
  std::array<int, 2> pipe_fds{};
  if (::pipe2(pipe_fds.data(), O_CLOEXEC) != 0) return "";
  Descriptor output(pipe_fds[0]);
  Descriptor write_end(pipe_fds[1]);
  const char* script = R"sh(exec 2>/dev/null; LC_ALL=C ldd -- "$(command -v -- "$0")")sh";
  const auto shell = spawn_process({"/bin/sh", "-c", script, program},
                                   {.redirections = {{write_end.get(), STDOUT_FILENO}}});
  write_end.reset();
  std::string listing = read_descriptor(output.get(), kMaxListingBytes).value_or("");
  output.reset();
  if (shell) wait_for_process(*shell);
  return listing;
}

}  // namespace

std::optional<std::string> diagnose_loader_failure(const std::string& program) {
  // ldd reports a missing library as "\tlibfoo.so.1 => not found".
  const std::string listing = list_libraries(program);
  const std::size_t end = listing.find(" => not found");
  if (end == std::string::npos) return std::nullopt;
  const std::size_t start = listing.rfind('\t', end) + 1;
  return "missing shared library " + listing.substr(start, end - start);
}

}  // namespace rollcall::run
