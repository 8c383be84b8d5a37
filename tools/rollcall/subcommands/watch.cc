#include <poll.h>

#include <array>

#include "codec/text/strings.h"
#include "membership/client/core/change_stream.h"
#include "tools/rollcall/output/json_format.h"
#include "tools/rollcall/output/text_format.h"
#include "tools/rollcall/subcommands/command.h"
#include "tools/rollcall/subcommands/exec_handler.h"
#include "tools/rollcall/view/filter.h"

namespace rollcall::cli {
namespace {

using local::EventType;

// Avoids a warning when the agent and `watch` start concurrently.
constexpr Duration kNoAgentWarningDelay = std::chrono::seconds(2);

void print_event_json(Output& out, const local::Event& event) {
  write_event(out.make_json_writer(), event);
  out.end_line();
}

// Returns nullopt once the reader of `output` closes, so `watch | grep -m1 failed` exits
// immediately. Warns once if there is no agent at `warning_time`.
std::optional<local::Event> read_next_event(client::ChangeStream& changes, int input, int output,
                                            Instant warning_time) {
  std::array<pollfd, 2> poll_fds{{{.fd = input, .events = POLLIN}, {.fd = output}}};
  while (true) {
    ::poll(poll_fds.data(), poll_fds.size(), -1);
    if (poll_fds[1].revents != 0) return std::nullopt;
    if (auto event = changes.next_change(client::kNoWait)) return event;
    if (!changes.is_connected() && Instant::clock::now() >= warning_time) {
      print_error("watch", "waiting: " + changes.get_failure_reason());
      warning_time = kNever;
    }
  }
}

}  // namespace

int execute_watch(Command& command) {
  EventFilter filter;
  std::string script;
  bool skip_view = false;
  bool quiet = false;
  filter.declare_options(command);
  command.add_flag("--no-view", skip_view, "Omit the members of the initial view");
  const auto on_script = [&script](const std::string& text) {
    if (text.empty()) throw std::invalid_argument("the command is empty; give one, in quotes");
    script = text;
  };
  const Option exec = command.add_option("--exec", "CMD", on_script,
                                         "Run this shell command for each event, in order");
  command.add_flag("-q,--quiet", quiet, "Only run the command; print no events")
      .add_dependency(exec);
  command.set_footer(
      "CMD gets the event as JSON on standard input, and in ROLLCALL_EVENT, ROLLCALL_MEMBER,\n"
      "ROLLCALL_REASON, ROLLCALL_TEXT and more variables; see 'man rollcall'.");
  command.parse_client_options();

  const ExecHandler handler(script, command.socket);
  bool in_view = true;
  const EventFilter::Sink sink = [&, event_count = 0ULL](local::Event& event) mutable {
    if (skip_view && event.member) return;
    // The agent's sequence numbers have gaps and reset on restart, so renumber consecutively.
    event.seq = ++event_count;
    if (!quiet) (command.json ? print_event_json : print_event)(command.out, event);
    if (script.empty()) return;
    command.out.flush();
    if (const std::optional<std::string> error = handler.run_command(event, in_view)) {
      const auto label = join_items(std::array{to_name(event.type), get_event_subject(event)}, " ");
      print_error("watch", "the command for '" + label + "' " + *error);
    }
  };

  client::ChangeStream changes(command.socket, {.workers = filter.should_include_workers()});
  const int input = changes.get_descriptor();
  for (Instant warning_time = client::make_deadline(kNoAgentWarningDelay);; warning_time = kNever) {
    std::optional<local::Event> event = changes.next_change(std::nullopt);
    if (!event) {
      command.out.flush();
      event = read_next_event(changes, input, quiet ? -1 : STDOUT_FILENO, warning_time);
      if (!event) return kExitSuccess;
    }
    if (event->type == EventType::kSynced) in_view = skip_view = false;
    filter.filter_event(*event, sink);
  }
}

}  // namespace rollcall::cli
