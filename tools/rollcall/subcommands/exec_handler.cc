#include "tools/rollcall/subcommands/exec_handler.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "tools/rollcall/output/json_format.h"
#include "tools/rollcall/output/text_format.h"
#include "transport/os/descriptor.h"
#include "transport/os/process.h"

namespace rollcall::cli {
namespace {

// A variable cannot hold a NUL. The JSON has the exact text.
std::string format_variable(std::string_view name, std::string_view value) {
  std::string text = std::string("ROLLCALL_").append(name).append("=");
  for (const char& byte : value) text += byte == '\0' ? "\\x00" : std::string_view(&byte, 1);
  return text;
}

std::string format_number(const auto& number) { return number ? std::to_string(*number) : ""; }

// Every variable except ROLLCALL_TAG_* is always set, and is empty if it does not apply.
std::vector<std::string> make_event_variables(const local::Event& event, bool in_view) {
  const local::Member member = event.member.value_or(local::Member{});
  const bool is_rail_event = event.type == local::EventType::kRail;
  const local::NamedRail rail = is_rail_event ? get_changed_rail(event) : local::NamedRail{};
  std::vector<std::string> variables{
      format_variable("EVENT", to_name(event.type)),
      format_variable("SEQ", std::to_string(event.seq)),
      format_variable("TIME", format_timestamp(event.time)),
      format_variable("IN_VIEW", in_view ? "1" : ""),
      format_variable("MEMBER", member.name),
      format_variable("KIND", event.member ? to_name(member.kind) : ""),
      format_variable("STATE", event.member ? to_name(member.status.state) : ""),
      format_variable("REASON", to_name(member.status.reason)),
      format_variable("ADDRESS", member.address),
      format_variable("NODE", member.kind == local::Kind::kNode ? member.name : member.node),
      format_variable("MEMBER_PID", member.pid == 0 ? "" : std::to_string(member.pid)),
      format_variable("MEMBER_GROUP", member.group),
      format_variable("MEMBER_RANK", format_number(member.rank)),
      format_variable("EXIT_CODE", format_number(member.exit_code)),
      format_variable("SIGNAL", format_number(member.signal)),
      format_variable("OOM", member.oom ? "1" : ""),
      format_variable("RAIL", rail.name),
      format_variable("RAIL_STATE", is_rail_event ? to_name(rail.state) : ""),
      format_variable("FROM", event.from),
      format_variable("TOPIC", event.topic),
      format_variable("TEXT", event.text),
  };
  for (const auto& [key, value] : member.tags) {
    std::string name = "TAG_";
    for (const unsigned char c : key) name += std::isalnum(c) != 0 ? char(std::toupper(c)) : '_';
    variables.push_back(format_variable(name, value));
  }
  return variables;
}

// A memfd instead of a pipe, so the write succeeds even if the command never reads it.
Descriptor make_stdin_file(const local::Event& event) {
  std::string line;
  write_event(JsonWriter(line), event);
  line += '\n';
  Descriptor file(::memfd_create("event", MFD_CLOEXEC));
  if (file && ::pwrite(file.get(), line.data(), line.size(), 0) < 0) return {};
  return file;
}

std::string format_spawn_error(int error) {
  return "could not start: " + std::generic_category().message(error);
}

}  // namespace

ExecHandler::ExecHandler(std::string command, const std::string& socket)
    : command_(std::move(command)) {
  std::vector<std::string> overridden_prefixes = make_event_variables({}, false);
  for (std::string& entry : overridden_prefixes) entry.erase(entry.find('=') + 1);
  overridden_prefixes.emplace_back("ROLLCALL_TAG_");
  if (!socket.empty()) {
    overridden_prefixes.push_back(format_variable("SOCKET", ""));
    inherited_variables_.push_back(format_variable("SOCKET", socket));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto is_overridden = [text](auto& prefix) { return text.starts_with(prefix); };
    if (std::ranges::none_of(overridden_prefixes, is_overridden))
      inherited_variables_.emplace_back(text);
  }
}

std::optional<std::string> ExecHandler::run_command(const local::Event& event, bool in_view) const {
  const Descriptor input = make_stdin_file(event);
  if (!input) return format_spawn_error(errno);

  std::vector<std::string> variables = inherited_variables_;
  variables.append_range(make_event_variables(event, in_view));
  const auto shell = spawn_process({"/bin/sh", "-c", "--", command_},
                                   {{{input.get(), STDIN_FILENO}}, make_argv(variables).data()});
  if (!shell) return format_spawn_error(shell.error());
  const int status = wait_for_process(*shell);
  if (status == 0) return std::nullopt;
  return "ended with " + format_failure_detail(
                             WIFSIGNALED(status) ? local::Member{.signal = WTERMSIG(status)}
                                                 : local::Member{.exit_code = WEXITSTATUS(status)});
}

}  // namespace rollcall::cli
