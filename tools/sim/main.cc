#include <cmath>
#include <iostream>
#include <span>

#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "codec/text/json_writer.h"
#include "tools/rollcall/command_error.h"
#include "tools/rollcall/option_parser.h"
#include "tools/rollcall/timer_options.h"
#include "tools/sim/scenarios.h"
#include "transport/os/process.h"

namespace rollcall::sim {
namespace {

constexpr std::uint32_t kMaxNodes = 16'000;
// The services of each host keep an entry of up to 1 kB for each member. All hosts run them by
// default if that takes at most kMaxViewEntryCount entries, and otherwise a sample does.
constexpr std::size_t kMaxViewEntryCount = 1'000'000;
constexpr std::size_t kSampleViewEntryCount = 50'000;

struct CommandLine {
  std::optional<std::uint32_t> node_count = 100;
  std::optional<std::uint32_t> seed = 1;
  std::optional<std::uint32_t> loss_percent;
  std::optional<std::uint32_t> service_host_count;
  const Scenario* scenario = list_scenarios().data();
  Timers timers;
  ScenarioOptions scenario_options;
  std::optional<std::uint32_t> network_count;
  bool events = false;
  bool json = false;
};

void declare_options(cli::OptionParser& options, CommandLine& command_line) {
  std::vector<std::string_view> names;
  std::string value_syntax;
  for (const Scenario& scenario : list_scenarios()) {
    names.push_back(scenario.name);
    value_syntax.append(value_syntax.empty() ? "" : "|").append(scenario.name);
  }
  const auto parse_scenario = [&command_line, names](const std::string& name) {
    command_line.scenario = &list_scenarios()[cli::parse_choice(name, names)];
  };
  options.add_option("--scenario", value_syntax, parse_scenario, "The scenario to simulate")
      .set_default_text("join");
  options.add_unsigned("--nodes", command_line.node_count, 1, kMaxNodes, "The number of nodes")
      .set_default_text("100");
  options
      .add_unsigned("--service-hosts", command_line.service_host_count, 1, kMaxNodes,
                    "The number of hosts that run all services, each with 1 kB for each member")
      .set_default_text("all, if that takes at most 1 GB");
  options
      .add_unsigned("--seed", command_line.seed, 0, UINT32_MAX,
                    "The seed of the random number generator")
      .set_default_text("1");
  options
      .add_unsigned("--networks", command_line.network_count, 1, kMaxNetworks,
                    "The number of networks that each node is on")
      .set_default_text("1");
  for (const cli::TimerOption& timer : cli::kTimerOptions) {
    const auto set_timer = [&](const std::string& text) {
      timer.parse_into(command_line.timers, text);
    };
    options.add_option(timer.flag, "DURATION", set_timer, timer.help)
        .set_default_text(format_duration(command_line.timers.*timer.field));
  }
  options
      .add_unsigned("--loss", command_line.loss_percent, 0, 99,
                    "Packet loss of the `loss` scenario, in percent")
      .set_default_text("30");
  const auto set_duration = [&command_line](const std::string& text) {
    command_line.scenario_options.duration = std::max<Duration>(parse_duration(text), Duration(1));
  };
  options.add_option("--duration", "DURATION", set_duration,
                     "Duration of the join, idle, partition, loss or chaos scenario");
  options.add_flag("--events", command_line.events, "Print every node's events on standard error");
  options.add_json_flag(command_line.json);
}

HostId select_service_host_count(const CommandLine& command_line) {
  const std::size_t node_count = *command_line.node_count;
  const std::size_t member_count = node_count * (1 + command_line.scenario->workers_per_node);
  const std::size_t default_count = node_count * member_count <= kMaxViewEntryCount
                                        ? node_count
                                        : std::max(kSampleViewEntryCount / member_count, 1UZ);
  return std::min<HostId>(command_line.service_host_count.value_or(default_count), node_count);
}

ScenarioResult::Metrics collect_metrics(const Cluster& cluster, const ScenarioResult& result) {
  const InvariantChecker& checker = cluster.get_checker();
  ScenarioResult::Metrics metrics{{"false_deaths", checker.get_false_death_count()},
                                  {"violations", checker.get_violation_count()},
                                  {"suspect_events", checker.get_suspicion_count()}};
  if (result.convergence_time) metrics.emplace_back("all_know_ms", to_ms(*result.convergence_time));
  metrics.insert(metrics.end(), result.metrics.begin(), result.metrics.end());
  metrics.emplace_back("hosts_with_all_services", cluster.get_service_host_count());
  return metrics;
}

void print_result(const CommandLine& command_line, Cluster& cluster, const ScenarioResult& result) {
  const std::string trace = std::to_string(cluster.get_context().trace_hash);
  const std::string_view other_hosts_run =
      cluster.get_service_host_count() < cluster.get_host_count()
          ? command_line.scenario->reduced_components
          : "";
  if (!command_line.json) {
    for (const auto& [name, value] : collect_metrics(cluster, result)) {
      std::cout << name << ": " << value << '\n';
    }
    if (!other_hosts_run.empty()) std::cout << "other_hosts_run: " << other_hosts_run << '\n';
    std::cout << "trace: " << trace << '\n';
    return;
  }
  std::string text;
  JsonWriter json(text);
  json.begin_object().write_field("scenario", command_line.scenario->name);
  json.write_field("nodes", *command_line.node_count).write_field("seed", *command_line.seed);
  for (const auto& [name, value] : collect_metrics(cluster, result)) {
    value == std::floor(value) ? json.write_field(name, std::int64_t(value))
                               : json.write_field(name, value);
  }
  if (!result.convergence_time) json.write_key("all_know_ms").write_null();
  json.write_field_or_null("other_hosts_run", other_hosts_run);
  json.write_field("trace", trace).end_object();
  std::cout << text << '\n';
}

int run_simulation(std::span<char* const> arguments) {
  CommandLine command_line;
  cli::OptionParser options("rollcall-sim", "Run rollcall's agents on a simulated network");
  declare_options(options, command_line);
  if (!options.parse_arguments(arguments)) return cli::kExitSuccess;
  if (command_line.loss_percent)
    command_line.scenario_options.loss_rate = *command_line.loss_percent / 100.0;

  Cluster cluster(*command_line.node_count, *command_line.seed, command_line.timers);
  cluster.set_service_host_count(select_service_host_count(command_line));
  raise_descriptor_limit();  // each host with all services has a shared table
  cluster.attach_networks(int(command_line.network_count.value_or(1)));
  if (command_line.events) cluster.log_events_to(std::cerr);
  const ScenarioResult result =
      command_line.scenario->run_scenario(cluster, command_line.scenario_options);
  print_result(command_line, cluster, result);
  for (const std::string& violation : cluster.get_checker().get_violations())
    std::cerr << violation << '\n';
  if (!result.convergence_time)
    std::cerr << "views did not converge: " << cluster.describe_incorrect_view() << '\n';
  return result.convergence_time && cluster.get_checker().get_violation_count() == 0
             ? cli::kExitSuccess
             : cli::kExitFailure;
}

}  // namespace
}  // namespace rollcall::sim

int main(int argc, char** argv) {
  try {
    return rollcall::sim::run_simulation({argv + std::min(argc, 1), argv + argc});
  } catch (const rollcall::cli::CommandError& failure) {
    std::cerr << "rollcall-sim: " << rollcall::to_printable(failure.what()) << '\n';
    return failure.get_exit_status();
  } catch (const std::exception& error) {
    std::cerr << "rollcall-sim: " << error.what() << '\n';
    return rollcall::cli::kExitFailure;
  }
}
