#include <thread>

#include "codec/text/escape.h"
#include "membership/client/core/placement.h"
#include "membership/host/ancestors.h"
#include "tools/rollcall/subcommands/command.h"

namespace rollcall::cli {
namespace {

// Returns the worker of the nearest `run`. Sets an empty `socket` to that of its agent.
std::uint64_t find_enclosing_worker(std::string& socket) {
  if (const auto worker = client::parse_worker_instance(get_env(client::kWrapperVariable)))
    return *worker;
  // A command such as `env -i` or `sudo` has cleared the environment.
  for (const job::Ancestor& ancestor : job::read_ancestors()) {
    const auto worker =
        client::parse_worker_instance(ancestor.get_variable(client::kWrapperVariable));
    if (!worker) continue;
    if (socket.empty()) socket = ancestor.get_variable("ROLLCALL_SOCKET");
    return *worker;
  }
  throw std::invalid_argument(
      "this process is not part of a worker; call it under 'rollcall run --promise DURATION'");
}

// The agent is restarting, or `run` has yet to reconnect to it.
bool is_transient(const client::Error& error) {
  return error.get_kind() == client::Error::Kind::kAgentLost ||
         error.get_code() == local::ErrorCode::kBusy;
}

}  // namespace

int execute_progress(Command& command) {
  local::ReportProgress request;
  Duration timeout = client::kResponseTimeout;
  const auto on_step = [&request](const std::string& text) {
    request.step = parse_unsigned<std::uint64_t>(text);
    if (request.step) return;
    throw std::invalid_argument(quote_text(text) + " is not an unsigned 64-bit integer; give one");
  };
  command.add_option("--step", "N", on_step, "The worker's step; otherwise it is unchanged");
  command.add_flag("--waiting", request.is_waiting,
                   "The worker waits for other ranks, until its next 'rollcall progress'");
  command.add_duration("--timeout", timeout, "How long to wait for an agent that is restarting");
  command.set_footer(
      "It acts for the worker of the enclosing 'rollcall run', and keeps its --promise. A waiting\n"
      "worker is not hung while a rank of its group is behind it.");
  command.parse_client_options();
  request.worker = find_enclosing_worker(command.socket);

  for (const Instant deadline = client::make_deadline(timeout);;) {
    try {
      client::Connection::connect_to_agent(command.socket, deadline).send_and_receive(request);
      break;
    } catch (const client::Error& error) {
      if (!is_transient(error) || Instant::clock::now() >= deadline) throw;
      std::this_thread::sleep_for(client::kRetryInterval);
    }
  }
  if (command.json) {
    command.out.begin_json_line();
    command.out.end_json_line();
  }
  return kExitSuccess;
}

}  // namespace rollcall::cli
