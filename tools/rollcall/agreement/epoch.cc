#include <poll.h>
#include <unistd.h>

#include <format>
#include <ranges>

#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "membership/client/agreement/epoch_stream.h"
#include "membership/client/agreement/group_client.h"
#include "membership/client/core/placement.h"
#include "tools/rollcall/output/agreement_format.h"
#include "tools/rollcall/output/table.h"
#include "tools/rollcall/output/text_format.h"
#include "tools/rollcall/subcommands/command.h"
#include "transport/os/detached_thread.h"

namespace rollcall::cli {
namespace {

constexpr Duration kDefaultTimeout = std::chrono::seconds(60);

void print_json(Output& out, const client::Epoch& epoch) {
  JsonWriter json = out.begin_json_line();
  json.write_field("group", epoch.group).write_field("epoch", epoch.number);
  json.write_field("state", to_name(epoch.state)).write_key("members").begin_array();
  for (const auto& [index, member] : std::views::enumerate(*epoch.members)) {
    json.begin_object()
        .write_field("member", member.name)
        .write_field("rank", member.rank)
        .write_field("index", index)
        .write_field("node", member.node)
        .write_field("address", member.address)
        .write_field("since_epoch", member.since_epoch)
        .end_object();
  }
  json.end_array();
  out.end_json_line();
}

void print_text(Output& out, const client::Epoch& epoch) {
  out.write_text(std::format("epoch {} of {}: ", epoch.number, epoch.group), TextStyle::kBold);
  out.write_text(to_name(epoch.state), get_style(epoch.state));
  out.write_line(", " + format_count(epoch.members->size(), "member"));
  if (epoch.members->empty()) return;
  Table table{"INDEX", "RANK", "MEMBER", "ADDRESS", "SINCE"};
  for (const auto& [index, member] : std::views::enumerate(*epoch.members)) {
    table.add_cell(std::to_string(index)).add_cell(std::to_string(member.rank));
    table.add_cell(member.name).add_cell(member.address);
    table.add_cell(std::to_string(member.since_epoch));
  }
  table.print_rows(out);
}

// Selects the enclosing `run`'s worker and group, or else the group that a rank started here gets.
void apply_default_group(local::GetEpoch& request) {
  local::RegisterWorker defaults{.group_size = 1};
  client::apply_environment_defaults(defaults);
  if (request.group.empty() && !defaults.inherited) request.group = defaults.group;
  if (request.group.empty() || request.group == defaults.group) request.worker = defaults.instance;
}

// So that `epoch --follow | head -1` does not wait for another epoch.
void exit_when_reader_closes() {
  transport::start_detached_thread([] {
    client::wait_for_descriptor(STDOUT_FILENO, 0, kNever);
    ::_exit(kExitSuccess);
  });
}

}  // namespace

int execute_epoch(Command& command) {
  local::GetEpoch request;
  std::optional<Duration> timeout;
  command.add_string("--group", "GROUP", request.group, "The group")
      .set_default_text("that of the enclosing 'run', or of the launcher");
  const auto on_after = [&request](const std::string& text) {
    const auto number = parse_unsigned<std::uint64_t>(text);
    if (!number) throw std::invalid_argument(quote_text(text) + " is not an epoch number");
    request.after = *number;
  };
  command.add_option("--after", "N", on_after, "Wait for an epoch with a higher number");
  command.add_flag("--follow", request.follow, "Print every change of the number or the state");
  const auto on_timeout = [&timeout](const std::string& text) { timeout = parse_duration(text); };
  command.add_option("--timeout", "DURATION", on_timeout, "Timeout for the first epoch printed")
      .set_default_text("1m; none with --follow");
  command.set_footer(
      "The state is active, undersized, blocked (this node has no quorum) or, inside 'run',\n"
      "excluded (an epoch dropped this worker). The exit status is 0 in each.");
  command.parse_client_options();
  apply_default_group(request);

  const auto print_epoch = command.json ? print_json : print_text;
  const Duration duration = timeout.value_or(request.follow ? Duration::max() : kDefaultTimeout);
  const Instant deadline = client::make_deadline(duration);
  if (!request.follow) {
    client::Session::SessionListener null_listener;
    // A worker's agent may be restarting.
    client::Session session(command.socket, request.worker != 0 ? duration : Duration(),
                            null_listener);
    client::GroupClient group(session, request.worker, request.group);
    print_epoch(command.out, group.wait_for_epoch(request.after, deadline));
    return kExitSuccess;
  }
  exit_when_reader_closes();
  for (client::EpochStream epochs(command.socket, request, deadline);; command.out.flush()) {
    print_epoch(command.out, epochs.wait_for_next());
  }
}

}  // namespace rollcall::cli
