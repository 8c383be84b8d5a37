#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace rollcall::cli {

// The program's exit statuses.
inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 1;   // failed, or timed out
inline constexpr int kExitBadInput = 2;  // bad usage or input
inline constexpr int kExitNoAgent = 3;

// Exits with `status` after printing `rollcall SUBCOMMAND: message` as one line on standard error.
// `message` has the form "cause; fix", and is escaped when printed. std::invalid_argument is
// reported likewise with kExitBadInput, and any other exception with kExitFailure.
class CommandError : public std::runtime_error {
 public:
  CommandError(int status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  [[nodiscard]] int get_exit_status() const { return status_; }

 private:
  int status_;
};

// Writes `text` to standard output, unbuffered. Throws std::system_error.
void print_output(std::string_view text);

// Prints `rollcall SUBCOMMAND: message` on standard error, escaped, in one write.
void print_error(std::string_view subcommand, std::string_view message);

}  // namespace rollcall::cli
