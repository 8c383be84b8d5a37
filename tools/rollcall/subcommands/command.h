#pragma once

#include <string>

#include "membership/client/core/connection.h"
#include "tools/rollcall/command_error.h"
#include "tools/rollcall/option_parser.h"
#include "tools/rollcall/output/output.h"

namespace rollcall::cli {

// The command line and the output of one subcommand.
struct Command : OptionParser {
  struct HelpPrinted {};

  Command(const std::string& name, const std::string& summary, std::span<char* const> tokens)
      : OptionParser(name, summary), arguments(tokens) {}

  // Throws HelpPrinted or CommandError.
  void parse_options() {
    if (!parse_arguments(arguments)) throw HelpPrinted();
  }
  // Also declares --socket and --json.
  void parse_client_options() {
    add_socket_option(socket);
    add_json_flag(json);
    parse_options();
  }

  [[nodiscard]] client::Connection connect_to_agent() const {
    return client::Connection::connect_to_agent(socket);
  }
  [[nodiscard]] local::StatusReport fetch_status(
      Duration timeout = client::kResponseTimeout) const {
    return connect_to_agent().send_and_receive<local::StatusReport>(local::GetStatus{}, timeout);
  }

  std::span<char* const> arguments;
  std::string socket;
  bool json = false;
  Output out;  // flushed when the subcommand returns or throws
};

// Converts a `--timeout` that the agent enforces. Throws std::invalid_argument.
inline std::chrono::milliseconds to_agent_timeout(Duration timeout) {
  if (timeout < std::chrono::milliseconds(1) || timeout > std::chrono::minutes(1)) {
    throw std::invalid_argument("--timeout is out of range; give from 1ms to 1m");
  }
  return std::chrono::ceil<std::chrono::milliseconds>(timeout);
}

// A subcommand declares its options, parses them, and returns the exit status or throws (see
// CommandError). To add one, declare it here and list it in main.cc.
using Subcommand = int(Command& command);
Subcommand execute_agent, execute_demo, execute_run, execute_members, execute_watch, execute_wait,
    execute_top, execute_status, execute_ping, execute_tag, execute_send, execute_leave,
    execute_forget, execute_key_new, execute_key_list, execute_key_rotate, execute_key_add,
    execute_key_use, execute_key_remove;
Subcommand execute_epoch, execute_agree, execute_locks;
Subcommand execute_progress, execute_stragglers;
Subcommand execute_why;

}  // namespace rollcall::cli
