#include <charconv>

#include "codec/text/escape.h"
#include "membership/client/agreement/group_client.h"
#include "membership/client/core/placement.h"
#include "tools/rollcall/subcommands/command.h"

namespace rollcall::cli {
namespace {

// A signed decimal number, or a bit mask in hexadecimal.
std::int64_t parse_value(const std::string& text) {
  if (text.starts_with("0x")) {
    if (const auto mask = parse_unsigned<std::uint64_t>(text.substr(2), 16)) {
      return std::int64_t(*mask);
    }
  }
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size()) return value;
  throw std::invalid_argument(quote_text(text) +
                              " is not a signed 64-bit integer; write one as in -5 or 0xff");
}

}  // namespace

int execute_agree(Command& command) {
  agreement::Operation operation{};
  std::int64_t value = 0;
  Duration timeout = std::chrono::seconds(60);
  const auto on_value = [&value](const std::string& text) { value = parse_value(text); };
  command.add_option("VALUE", "", on_value, "This worker's input: a signed 64-bit integer")
      .set_required();
  command
      .add_choice<agreement::Operation>("--op", operation, agreement::kOperationNames,
                                        "The reduction; every member must give the same")
      .set_required();
  command.add_duration("--timeout", timeout, "Timeout for the round");
  command.set_footer(
      "It acts for the worker of the enclosing 'rollcall run'. After a timeout, the next call\n"
      "resumes that round, with the original operation and value.");
  command.parse_client_options();

  local::RegisterWorker worker;
  client::apply_environment_defaults(worker);
  if (!worker.inherited) {
    throw std::invalid_argument(
        "this process is no member of a group; call it under 'rollcall run --group GROUP'");
  }
  const Instant deadline = client::make_deadline(timeout);
  client::Session::SessionListener null_listener;
  client::Session session(command.socket, timeout, null_listener);
  client::GroupClient group(session, worker.instance);
  const client::AgreeResult result = group.agree(operation, value, deadline, /*is_transient=*/true);
  if (command.json) {
    command.out.begin_json_line()
        .write_field("value", result.value)
        .write_field("epoch", result.epoch.number);
    command.out.end_json_line();
  } else {
    command.out.write_line(std::to_string(result.value));
  }
  return kExitSuccess;
}

}  // namespace rollcall::cli
