#include <algorithm>
#include <array>
#include <format>
#include <vector>

#include "codec/text/escape.h"
#include "codec/text/strings.h"
#include "membership/client/core/error.h"
#include "tools/rollcall/subcommands/command.h"

namespace rollcall::cli {
namespace {

struct SubcommandEntry {
  std::string_view name;  // one word, or two as in "key new"
  const char* summary;
  Subcommand* execute;
};

// In the order of `rollcall --help`.
constexpr auto kSubcommands = std::to_array<SubcommandEntry>({
    {"agent", "Run this node's sidecar, in the foreground", execute_agent},
    {"demo", "Run a small cluster on loopback, inject faults, and show detection times",
     execute_demo},
    {"run", "Run a program as a worker, and report its exit to every node", execute_run},
    {"members", "List the nodes and workers, with their states", execute_members},
    {"watch", "Print the view, and then each event as it happens", execute_watch},
    {"wait", "Block until nodes, workers or ranks are alive, or name those that are not",
     execute_wait},
    {"why", "Name the first failure of the latest job, and what followed", execute_why},
    {"epoch", "Print a group's agreed membership, or follow its changes", execute_epoch},
    {"agree", "Reduce a value with all surviving members of this worker's group", execute_agree},
    {"locks", "List the locks, with their holders, fencing tokens and waiters", execute_locks},
    {"progress", "Report this worker's progress, its step, or that it waits", execute_progress},
    {"stragglers", "List the workers that are behind, and those that wait for them",
     execute_stragglers},
    {"top", "Show the cluster live", execute_top},
    {"status", "Show the status and problems of this node's agent", execute_status},
    {"ping", "Ping every live node on each rail, and print the round-trip times", execute_ping},
    {"tag", "Change this node's tags", execute_tag},
    {"send", "Send a message to every subscriber in the cluster", execute_send},
    {"leave", "Shut down this node's agent, or every agent, gracefully", execute_leave},
    {"forget", "Remove a failed, left or missing member from every view", execute_forget},
    {"key new", "Write a new key to a file", execute_key_new},
    {"key list", "List the keys that the nodes hold and use", execute_key_list},
    {"key rotate", "Replace the cluster's keys with a new one", execute_key_rotate},
    {"key add", "Install another key on every node", execute_key_add},
    {"key use", "Make every node encrypt with an installed key", execute_key_use},
    {"key remove", "Remove an unused key from every node", execute_key_remove},
});

// Lists the subcommands whose names start with `prefix`.
void print_help(std::string_view prefix) {
  std::string text =
      "rollcall tells every worker of a cluster who died, hung or never started.\n"
      "Usage: rollcall SUBCOMMAND [OPTIONS]\n\nSubcommands:\n";
  for (const auto& [name, summary, execute] : kSubcommands) {
    if (name.starts_with(prefix)) text += std::format("  {:12}{}\n", name, summary);
  }
  text +=
      "\n'rollcall SUBCOMMAND --help' lists its options; 'rollcall --version' prints the version.\n"
      "Exit status: 0 success, 1 failed or timed out, 2 bad usage or input, 3 no agent.\n";
  print_output(text);
}

int to_exit_status(const std::exception& error) {
  if (const auto* failure = dynamic_cast<const CommandError*>(&error))
    return failure->get_exit_status();
  if (const auto* failure = dynamic_cast<const client::Error*>(&error)) {
    using enum local::ErrorCode;
    if (failure->get_kind() == client::Error::Kind::kNoAgent) return kExitNoAgent;
    constexpr std::array kBadInputCodes{kInvalid,           kTooLarge,     kNotMember,
                                        kOperationMismatch, kSizeConflict, kClusterSizeUnknown,
                                        kClusterMismatch};
    if (std::ranges::contains(kBadInputCodes, failure->get_code())) return kExitBadInput;
  }
  return dynamic_cast<const std::invalid_argument*>(&error) ? kExitBadInput : kExitFailure;
}

int run_subcommand(const SubcommandEntry& entry, std::span<char* const> arguments) {
  Command command(std::format("rollcall {}", entry.name), entry.summary, arguments);
  int status = kExitSuccess;
  try {
    status = entry.execute(command);
  } catch (const Command::HelpPrinted&) {
  } catch (const std::exception&) {
    command.out.flush();
    throw;
  }
  command.out.flush();
  return status;
}

bool is_help_argument(std::string_view argument) {
  return argument == "help" || argument == "--help" || argument == "-h";
}

// Sets `name` to the prefix for error messages.
int dispatch_subcommand(std::vector<char*> arguments, std::string& name) {
  if (arguments.size() > 1 && is_help_argument(arguments[0])) {  // rewrite `help X` as `X --help`
    arguments.erase(arguments.begin());
    arguments.push_back(const_cast<char*>("--help"));
  }
  if (arguments.empty() || is_help_argument(arguments[0])) {
    print_help("");
    return arguments.empty() ? kExitBadInput : kExitSuccess;
  }
  const std::string first = arguments[0];
  if (first == "--version" || first == "-V" || first == "version") {
    print_output("rollcall " ROLLCALL_VERSION "\n");
    return kExitSuccess;
  }

  const std::string prefix = first + ' ';
  std::string action_names;
  for (const SubcommandEntry& entry : kSubcommands) {
    if (entry.name == first || (arguments.size() > 1 && entry.name == prefix + arguments[1])) {
      name = entry.name;
      return run_subcommand(entry, std::span(arguments).subspan(name == first ? 1 : 2));
    }
    if (entry.name.starts_with(prefix)) append_item(action_names, entry.name.substr(prefix.size()));
  }
  if (action_names.empty()) {
    const auto cause =
        first.starts_with('-') ? "the subcommand must precede " : "unknown subcommand ";
    throw std::invalid_argument(cause + quote_text(first) + "; see 'rollcall --help'");
  }
  name = first;
  if (std::ranges::none_of(arguments, is_help_argument)) {
    throw std::invalid_argument(
        std::format("expected one of {}; see 'rollcall {} --help'", action_names, first));
  }
  print_help(prefix);
  return kExitSuccess;
}

}  // namespace
}  // namespace rollcall::cli

int main(int argc, char** argv) {
  std::string name;
  try {
    return rollcall::cli::dispatch_subcommand({argv + std::min(argc, 1), argv + argc}, name);
  } catch (const std::exception& error) {
    rollcall::cli::print_error(name, error.what());
    return rollcall::cli::to_exit_status(error);
  }
}
