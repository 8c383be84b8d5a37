// The subcommands that send the agent one mutation request: tag, send, leave and forget.

#include <poll.h>

#include <format>

#include "codec/text/escape.h"
#include "tools/rollcall/subcommands/command.h"

namespace rollcall::cli {
namespace {

// Prints nothing, except with --json.
int report_success(Command& command) {
  if (command.json) command.out.write_raw(R"({"done":true})").end_line();
  return kExitSuccess;
}

}  // namespace

int execute_tag(Command& command) {
  local::ChangeTags request;
  command.add_tags("KEY=VALUE", request.set, "Tags to set; with no change, the tags are printed");
  command.add_string_list("--remove", "KEY", request.remove, "Remove this tag; repeatable");
  command.parse_client_options();
  for (const std::string& key : request.remove) {
    if (key.contains('=')) {
      throw std::invalid_argument("--remove takes a key without a value, not " + quote_text(key));
    }
    if (request.set.contains(key)) {
      throw std::invalid_argument(quote_text(key) + " is both set and removed; choose one");
    }
  }
  if (request != local::ChangeTags{}) {
    command.connect_to_agent().send_and_receive(request);
    if (!command.json) return kExitSuccess;
  }
  const Tags tags = command.fetch_status().self.tags;
  if (command.json) {
    command.out.begin_json_line().write_object_field("tags", tags);
    command.out.end_json_line();
  } else {
    for (const auto& [key, value] : tags) command.out.write_line(key + '=' + value);
  }
  return kExitSuccess;
}

int execute_send(Command& command) {
  local::Send request;
  const auto topic_help = std::format("The message's topic, up to {} bytes", local::kMaxTopicBytes);
  const auto text_help = std::format("One argument, up to {} bytes", local::kMaxTextBytes);
  command.add_string("TOPIC", "", request.topic, topic_help).set_required();
  command.add_string("TEXT", "", request.text, text_help).set_required();
  command.set_footer("Put -- before a TOPIC or TEXT that starts with a dash.");
  command.parse_client_options();
  command.connect_to_agent().send_and_receive(request);
  return report_success(command);
}

int execute_leave(Command& command) {
  local::Leave request;
  command.add_flag("--all", request.all, "Shut down every agent of the cluster");
  command.parse_client_options();
  client::Connection agent = command.connect_to_agent();
  agent.send_and_receive(request);
  // A script may start the next agent as soon as this returns.
  const Instant deadline = client::make_deadline(client::kResponseTimeout);
  if (!client::wait_for_descriptor(agent.get_descriptor(), POLLRDHUP, deadline)) {
    throw std::runtime_error("the agent accepted the request but did not exit; see its log");
  }
  return report_success(command);
}

int execute_forget(Command& command) {
  std::vector<std::string> names;
  bool is_forced = false;
  Duration timeout = local::ForceForget{}.timeout;
  command.add_string_list("NAME", "", names, "Failed, left or missing members").set_required();
  const Option force = command.add_flag(
      "--force", is_forced, "State that these hosts are off, so that the rest regain a quorum");
  command.add_duration("--timeout", timeout, "Timeout for that quorum").add_dependency(force);
  command.set_footer(
      "If a host named with --force still runs, the cluster may get two histories and two\n"
      "holders of a lock. A forced quorum excludes all earlier workers from their groups.");
  command.parse_client_options();
  const local::ForceForget force_request{names, to_agent_timeout(timeout)};
  client::Connection agent = command.connect_to_agent();
  if (is_forced) agent.send_and_receive(force_request, timeout + client::kResponseTimeout);
  for (const std::string& name : names) {
    try {
      agent.send_and_receive(local::Forget{name});
    } catch (const client::Error& error) {
      // A voter may have left the view long ago.
      if (!is_forced || error.get_code() != local::ErrorCode::kUnknownMember) throw;
    }
  }
  return report_success(command);
}

}  // namespace rollcall::cli
