#include "tools/rollcall/command_error.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "codec/text/escape.h"

namespace rollcall::cli {

void print_output(std::string_view text) {
  while (!text.empty()) {
    if (const ssize_t written = ::write(STDOUT_FILENO, text.data(), text.size()); written >= 0) {
      text.remove_prefix(std::size_t(written));
    } else if (errno == EAGAIN) {  // launchers give their ranks non-blocking pipes
      pollfd output{.fd = STDOUT_FILENO, .events = POLLOUT};
      ::poll(&output, 1, -1);
    } else if (errno != EINTR) {
      throw std::system_error(errno, std::generic_category(), "cannot write the output");
    }
  }
}

void print_error(std::string_view subcommand, std::string_view message) {
  std::string line = subcommand.empty() ? "rollcall" : "rollcall ";
  line.append(subcommand).append(": ").append(to_printable(message)).append("\n");
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

}  // namespace rollcall::cli
