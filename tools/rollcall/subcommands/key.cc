#include <algorithm>
#include <filesystem>
#include <format>

#include "codec/hostlist/hostlist.h"
#include "codec/text/escape.h"
#include "codec/text/strings.h"
#include "membership/host/key_file.h"
#include "tools/rollcall/output/table.h"
#include "tools/rollcall/output/text_format.h"
#include "tools/rollcall/subcommands/command.h"

namespace rollcall::cli {
namespace {

using local::KeyAction;
using local::KeyReport;

Key read_first_key(const Command& command, const std::string& file) try {
  // If `file` is a literal key, a file-not-found error would leak it into a log.
  if (std::error_code ignored; file.ends_with('=') && !std::filesystem::exists(file, ignored)) {
    throw std::invalid_argument(
        "that looks like a key, which other users can see in a command line; make a new "
        "one with 'rollcall key new FILE', and name the file");
  }
  keys::read_key_file(file);  // so that a bad file is reported even if no agent runs
  return keys::read_key_file(file, command.fetch_status().cluster).front();
} catch (const keys::KeyError& error) {
  throw std::invalid_argument(error.what());
}

void print_json(Output& out, const KeyReport& report) {
  JsonWriter json = out.begin_json_line();
  json.write_field("nodes", report.node_count).write_key("keys").begin_array();
  for (const KeyReport::KeyUsage& key : report.keys) {
    json.begin_object().write_field("fingerprint", keys::format_fingerprint(key.fingerprint));
    json.write_field("held_by", key.holder_count)
        .write_field("used_by", key.user_count)
        .end_object();
  }
  json.end_array().write_key("unconfirmed").begin_array();
  for (const auto& [node, reason] : report.unconfirmed) {
    json.begin_object().write_field("member", node).write_field("why", reason).end_object();
  }
  json.end_array();
  out.end_json_line();
}

void print_table(Output& out, const KeyReport& report) {
  Table table{"KEY", "HELD BY", "USED BY"};
  for (const KeyReport::KeyUsage& key : report.keys) {
    table.add_cell(keys::format_fingerprint(key.fingerprint))
        .add_cell(std::format("{}/{}", key.holder_count, report.node_count),
                  key.holder_count == report.node_count ? TextStyle::kPlain : TextStyle::kWarning)
        .add_cell(std::format("{}/{}", key.user_count, report.node_count),
                  key.user_count > 0 ? TextStyle::kSuccess : TextStyle::kDim);
  }
  table.print_rows(out);
}

// `fix` ends the error message if any node has not confirmed.
int report_result(Command& command, const KeyReport& report,
                  const char* fix = "repeat the command") {
  (command.json ? print_json : print_table)(command.out, report);
  if (report.unconfirmed.empty()) return kExitSuccess;
  std::string causes;
  for (const auto& [cause, nodes] : group_names_by_cause(report.unconfirmed)) {
    append_item(causes, hostlist::compress_hosts(nodes) + " (" + cause + ')');
  }
  throw std::runtime_error("not confirmed by " + causes + "; " + fix);
}

// Parses the options, and returns a function that sends a request to every live node.
auto parse_key_options(Command& command) {
  Duration timeout = local::KeyCommand{}.timeout;
  command.add_duration("--timeout", timeout, "How long to wait for every node to confirm");
  command.parse_client_options();
  return [&command, agent_timeout = to_agent_timeout(timeout)](local::KeyCommand request) {
    request.timeout = agent_timeout;
    return command.connect_to_agent().send_and_receive<KeyReport>(
        request, agent_timeout + client::kResponseTimeout);
  };
}

// Uses or removes a key that the cluster holds.
int select_key(Command& command, KeyAction action) {
  std::string key;
  command.add_string("KEY", "", key, "A fingerprint from 'rollcall key list', or the key's file")
      .set_required();
  const auto send_request = parse_key_options(command);
  std::optional<std::uint32_t> fingerprint = keys::parse_fingerprint(key);
  if (!fingerprint) fingerprint = compute_fingerprint(read_first_key(command, key));
  // Removal is idempotent, so a mistyped fingerprint would otherwise succeed silently.
  if (action == KeyAction::kRemove &&
      !std::ranges::contains(command.fetch_status().keys, *fingerprint)) {
    print_error("key remove", "this node holds no key " + keys::format_fingerprint(*fingerprint) +
                                  "; check which keys remain");
  }
  return report_result(command, send_request({.action = action, .fingerprint = *fingerprint}));
}

// An unreachable or stalled node may recover, and would then lack the new key.
void require_no_recoverable_nodes(const Command& command) {
  std::vector<std::string> names;
  const auto collect_node = [&names](local::Member& node) {
    if (node.status == Status{State::kFailed, Reason::kUnreachable} ||
        node.status == Status{State::kFailed, Reason::kStalled}) {
      names.push_back(std::move(node.name));
    }
  };
  command.connect_to_agent().fetch_view(collect_node, /*include_workers=*/false);
  if (names.empty()) return;
  throw std::runtime_error(hostlist::compress_hosts(std::move(names)) +
                           " may still recover, and would be locked out; wait, or remove "
                           "each with 'rollcall forget NAME'");
}

}  // namespace

int execute_key_new(Command& command) {
  std::string file;
  command.add_string("FILE", "", file, "Where to write it, with mode 0600").set_required();
  command.set_footer("It needs no agent. Give every node this file, with 'agent --key-file FILE'.");
  command.parse_client_options();
  if (file.empty() || file == "-") {
    throw std::invalid_argument("a key is written to a file, never printed; name the file");
  }
  if (std::error_code error; file.ends_with('/') || std::filesystem::is_directory(file, error)) {
    throw std::invalid_argument(quote_text(file) + " is a directory; name a file in it");
  }
  const Key key = keys::generate_key();
  if (!keys::create_key_file(file, {key})) {
    throw std::runtime_error(quote_text(file) + " exists; remove it, or name another file");
  }
  const std::string name = keys::format_fingerprint(compute_fingerprint(key));
  if (command.json) {
    command.out.begin_json_line().write_field("fingerprint", name).write_field("file", file);
    command.out.end_json_line();
  } else {
    command.out.write_line("Wrote key " + name + " to " + file);
  }
  return kExitSuccess;
}

int execute_key_list(Command& command) {
  return report_result(command, parse_key_options(command)({.action = KeyAction::kList}));
}

int execute_key_add(Command& command) {
  std::string file;
  command.add_string("FILE", "", file, "A file from 'rollcall key new'").set_required();
  const auto send_request = parse_key_options(command);
  return report_result(
      command, send_request({.action = KeyAction::kAdd, .key = read_first_key(command, file)}));
}

int execute_key_use(Command& command) { return select_key(command, KeyAction::kUse); }

int execute_key_remove(Command& command) { return select_key(command, KeyAction::kRemove); }

// Each step starts only when every node has confirmed the one before.
int execute_key_rotate(Command& command) {
  const auto send_request = parse_key_options(command);
  require_no_recoverable_nodes(command);
  const Key key = keys::generate_key();
  KeyReport report = send_request({.action = KeyAction::kList});
  std::vector<local::KeyCommand> steps{
      {.action = KeyAction::kAdd, .key = key},
      {.action = KeyAction::kUse, .fingerprint = compute_fingerprint(key)}};
  for (const KeyReport::KeyUsage& old_key : report.keys) {
    steps.push_back({.action = KeyAction::kRemove, .fingerprint = old_key.fingerprint});
  }
  for (const local::KeyCommand& step : steps) {
    if (report.unconfirmed.empty()) report = send_request(step);
  }
  return report_result(command, report, "the rotation stopped in a safe state; repeat it");
}

}  // namespace rollcall::cli
