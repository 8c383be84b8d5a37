#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codec/local/event.h"

namespace rollcall::cli {

// Runs the `--exec` shell command. The event is passed in environment variables and as JSON on
// standard input, and is never interpolated into the command.
class ExecHandler {
 public:
  // A non-empty `socket` is exported as ROLLCALL_SOCKET, so nested subcommands use the same agent.
  ExecHandler(std::string command, const std::string& socket);

  // Blocks until the command exits. Returns an error description, or nullopt on success.
  [[nodiscard]] std::optional<std::string> run_command(const local::Event& event,
                                                       bool in_view) const;

 private:
  std::string command_;
  std::vector<std::string> inherited_variables_;
};

}  // namespace rollcall::cli
