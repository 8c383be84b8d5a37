#include "tools/rollcall/config/agent_options.h"

#include <grp.h>

#include <format>
#include <ranges>
#include <stdexcept>

#include "codec/hostlist/hostlist.h"
#include "codec/local/tag_change.h"
#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "codec/text/strings.h"
#include "tools/rollcall/timer_options.h"
#include "tools/rollcall/user_paths.h"

namespace rollcall::config {
namespace {

// The capacity of the membership view.
constexpr std::uint32_t kMaxExpectedNodeCount = 131'072;

using cli::parse_choice, cli::parse_path, transport::Psm2Mode, transport::Psm2Polling;
using StringRef = const std::string&;

job::PortRange parse_port_range(StringRef text) {
  const std::size_t dash = text.find('-');
  if (dash != std::string::npos) {
    const job::PortRange range{parse_port(text.substr(0, dash)), parse_port(text.substr(dash + 1))};
    if (range.first > 0 && range.first <= range.last) return range;
  }
  throw std::invalid_argument(quote_text(text) +
                              " is not a range of ports; write FIRST-LAST, such as 17000-26999");
}

// Also accepts the value of SLURM_TASKS_PER_NODE.
unsigned parse_task_count(StringRef text) {
  constexpr unsigned kMaxTaskCount = 65'535;
  const unsigned count = job::parse_max_count(text);
  if (text == "0" || (count > 0 && count <= kMaxTaskCount &&
                      text.find_first_not_of("0123456789(x),") == std::string::npos)) {
    return count;
  }
  throw std::invalid_argument(quote_text(text) +
                              " is not a task count; write a number, or a list such as 4(x2),3");
}

gid_t parse_group(StringRef text) {
  if (const group* found = getgrnam(text.c_str())) return found->gr_gid;
  if (const auto number = parse_unsigned<gid_t>(text)) return *number;
  throw std::invalid_argument("there is no group " + quote_text(text) + "; `id` lists yours");
}

Address parse_metrics_address(StringRef text) {
  const Endpoint endpoint = parse_endpoint(text);
  if (endpoint.port) return {endpoint.address.value_or(get_wildcard_address()).ip, *endpoint.port};
  throw std::invalid_argument(quote_text(text) + " has no port; write ADDR:PORT");
}

void add_interfaces(std::vector<std::string>& interfaces, StringRef list) {
  const auto throw_empty = [] {
    throw std::invalid_argument("a name is empty; give one, or leave it out");
  };
  if (list.empty()) throw_empty();
  for (const auto item : std::views::split(list, ',')) {
    if (item.empty()) throw_empty();
    interfaces.emplace_back(std::from_range, item);
  }
  if (interfaces.size() > kMaxAddresses)
    throw std::invalid_argument(
        std::format("an agent uses at most {} networks; name fewer", kMaxAddresses));
}

void add_tag(Tags& tags, StringRef text) {
  Tags changed_tags = tags;
  cli::insert_tag(changed_tags, text);
  if (const auto error = local::change_tags(tags, changed_tags))
    throw std::invalid_argument(error->text);
}

}  // namespace

std::string validate_name(const std::string& text) {
  if (text.empty() || text.size() > kMaxNameBytes) {
    throw std::invalid_argument(
        std::format("{} is invalid; a name has 1 to {} bytes", quote_text(text), kMaxNameBytes));
  }
  if (!text.contains('/') && to_printable(text) == text) return text;
  throw std::invalid_argument(quote_text(text) +
                              " is invalid; a name contains no '/' and no control character");
}

void declare_agent_options(cli::OptionParser& parser, AgentOptions& options) {
  const auto add_option = [&parser](StringRef flag, StringRef metavar, StringRef default_text,
                                    StringRef help, const auto& on_value) {
    return parser.add_option(flag, metavar, on_value, help).set_default_text(default_text);
  };
  const auto add_path_option = [&add_option](StringRef flag, std::string& path,
                                             StringRef default_text, StringRef help) {
    add_option(flag, "PATH", default_text, help,
               [&path](StringRef text) { path = parse_path(text); });
  };

  add_option("--name", "NAME", "from the job, or the host's", "This node's name",
             [&](StringRef text) { options.name = validate_name(text); });
  add_option("--cluster", "NAME", "from the job, or 'default'", "The cluster's name",
             [&](StringRef text) { options.cluster = validate_name(text); });
  add_option("--join", "LIST", "the job's hosts", "Peers, such as n[01-64] or n1:7951; repeatable",
             [&](StringRef text) { options.join.insert_list(hostlist::expand_hosts(text)); })
      .set_repeatable();
  add_option("--hostfile", "PATH", "", "Peers from a file, each `missing` until seen; repeatable",
             [&](StringRef text) { options.host_files.push_back(parse_path(text)); })
      .set_repeatable();
  parser
      .add_unsigned("--expect-nodes", options.expected_node_count, 1, kMaxExpectedNodeCount,
                    "The cluster's size, for epochs and locks")
      .set_default_text("from the hosts");
  add_option("--tag", "KEY=VALUE", "", "A tag of this node; repeatable", [&](StringRef text) {
    add_tag(options.tags, text);
  }).set_repeatable();

  add_option("--bind", "ADDR[:PORT]", ":7950, or the job's port", "Listen here, on UDP and TCP",
             [&](StringRef text) { options.bind = parse_endpoint(text); });
  add_option("--iface", "NAME|CIDR", "all",
             "Use only these interfaces or networks; repeatable, or with commas",
             [&](StringRef text) { add_interfaces(options.interfaces, text); })
      .set_repeatable();
  add_option("--advertise", "ADDR[:PORT]", "the one that routes to them",
             "The address that peers use",
             [&](StringRef text) { options.advertise = parse_endpoint(text); });
  add_option("--port-range", "FIRST-LAST",
             std::format("{}-{}", options.port_range.first, options.port_range.last),
             "The range from which a job's port is chosen",
             [&](StringRef text) { options.port_range = parse_port_range(text); });
  add_path_option("--key-file", options.key_file, "~/.config/rollcall/key",
                  "The cluster's key, generated on first use");
  add_path_option("--socket", options.socket, "in /tmp/rollcall-UID/", "The socket for clients");
  add_option("--socket-group", "GROUP", "", "Let this group use the socket too",
             [&](StringRef text) { options.socket_group = parse_group(text); });

  add_option("--journal", "DIRECTORY|off", "~/.local/state/rollcall/journal",
             "Where the cluster's failures are kept, for 'rollcall why'",
             [&](StringRef text) { options.journal = text == "off" ? "" : parse_path(text); });

  for (const cli::TimerOption& timer : cli::kTimerOptions) {
    add_option(timer.flag, "DURATION", format_duration(options.timers.*timer.field), timer.help,
               [&](StringRef text) { timer.parse_into(options.timers, text); });
  }

  add_option(
      "--psm2", "auto|require|off", "auto", "Whether to use an Omni-Path adapter",
      [&](StringRef text) { options.psm2.mode = Psm2Mode(parse_choice(text, kPsm2ModeNames)); });
  add_option("--psm2-poll", "adaptive|busy", "adaptive", "`busy` is faster, and takes two cores",
             [&](StringRef text) {
               options.psm2.polling = Psm2Polling(parse_choice(text, kPsm2PollingNames));
             });
  add_option("--psm2-reserve", "TASKS", "the job's tasks on a node",
             "Tasks for which `auto` leaves adapter contexts free",
             [&](StringRef text) { options.psm2.task_count = parse_task_count(text); });
  add_option("--metrics", "ADDR:PORT", "", "Serve Prometheus metrics here",
             [&](StringRef text) { options.metrics = parse_metrics_address(text); });
  parser.add_flag("--supervise", options.supervise, "Restart the agent if it is killed");
  add_path_option("--config", options.config_file, "", "Read these options from a TOML file");
  parser.add_env_variables();
}

}  // namespace rollcall::config
