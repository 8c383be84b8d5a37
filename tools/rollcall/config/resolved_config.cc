#include "tools/rollcall/config/resolved_config.h"

#include <sys/utsname.h>

#include <stdexcept>

#include "codec/hostlist/hostlist.h"
#include "membership/host/host_file.h"
#include "membership/host/job_hosts.h"
#include "tools/rollcall/user_paths.h"
#include "transport/ip/interfaces.h"
#include "transport/local/socket_path.h"
#include "transport/os/environment.h"
#include "transport/os/setup_error.h"

namespace rollcall::config {
namespace {

using Hosts = std::vector<hostlist::Host>;

constexpr std::uint16_t kDefaultPort = 7950;

std::string get_default_node_name(const std::optional<job::Job>& job) {
  if (job && !job->node_name.empty()) return validate_name(job->node_name);
  utsname system_info{};
  uname(&system_info);
  return validate_name(std::string(hostlist::get_short_name(system_info.nodename)));
}

std::string get_default_key_file() {
  const std::string directory(get_env("XDG_CONFIG_HOME"));
  return std::filesystem::path(directory.starts_with('/') ? directory
                                                          : cli::parse_path("~/.config")) /
         "rollcall/key";
}

Hosts resolve_roster(const AgentOptions& options, const std::optional<job::Job>& job) {
  hostlist::HostSet hosts;
  for (const auto& file : options.host_files) hosts.insert_list(hostlist::read_host_file(file));
  if (!options.host_files.empty()) return hosts.get_hosts();
  const bool joins_another_cluster = !options.join.get_hosts().empty() && !options.cluster.empty();
  return job && !joins_another_cluster ? job::read_job_hosts(*job).value_or(Hosts{}) : Hosts{};
}

void resolve_addresses(const AgentOptions& options, std::uint16_t default_port,
                       agent::Config& config) {
  config.bind = options.bind.address ? *options.bind.address : get_wildcard_address();
  if (!options.interfaces.empty()) {
    if (!transport::is_wildcard(config.bind)) {
      throw std::invalid_argument(
          "--bind and --iface both choose the address; drop one, or write --bind :PORT");
    }
    try {
      for (const std::string& selector : options.interfaces) transport::validate_selector(selector);
    } catch (const transport::SetupError& error) {
      throw std::invalid_argument(std::string("--iface: ") + error.what());
    }
  }
  config.interfaces = options.interfaces;
  config.bind.port = options.bind.port.value_or(default_port);
  config.advertise = options.advertise.address.value_or(config.bind);
  config.advertise.port = options.advertise.port.value_or(0);
}

// A host without an explicit port defaults to `port`, as every node runs the same command.
void resolve_peers(const AgentOptions& options, const Hosts& roster, std::uint16_t port,
                   ResolvedConfig& resolved) {
  const auto get_port = [port](const hostlist::Host& host) { return host.port ? host.port : port; };
  hostlist::HostSet seen_hosts;
  const auto add_seeds = [&](const Hosts& hosts) {
    for (const hostlist::Host& host : hosts) {
      if (!seen_hosts.insert({host.name, get_port(host)})) continue;
      resolved.peers.push_back(host.to_string());
      resolved.config.seeds.push_back({host.name, get_port(host), host.address});
    }
  };
  add_seeds(options.join.get_hosts());
  if (options.join.get_hosts().empty() || !options.host_files.empty()) add_seeds(roster);
  for (const auto& host : roster) resolved.config.roster.push_back({host.name, get_port(host)});
}

}  // namespace

ResolvedConfig resolve_config(const AgentOptions& options, const std::optional<job::Job>& job) {
  ResolvedConfig resolved{.supervise = options.supervise, .job = job ? job->id : ""};
  agent::Config& config = resolved.config;
  config.name = options.name.empty() ? get_default_node_name(job) : options.name;
  config.cluster = !options.cluster.empty() ? options.cluster : job ? job->id : "default";
  config.version = ROLLCALL_VERSION;
  config.timers = options.timers;
  config.tags = options.tags;
  config.psm2 = options.psm2;
  if (job && !config.psm2.task_count) config.psm2.task_count = job::read_job_task_count(*job);
  config.metrics = options.metrics;
  config.expected_node_count = options.expected_node_count.value_or(0);
  config.state_directory = cli::get_state_directory();
  config.journal_directory = options.journal.value_or(cli::get_default_journal_directory());

  const std::uint16_t default_port =
      job ? job::get_job_port(*job, options.port_range) : kDefaultPort;
  resolve_addresses(options, default_port, config);
  resolve_peers(options, resolve_roster(options, job),
                config.bind.port != 0 ? config.bind.port : default_port, resolved);

  config.key_file = options.key_file.empty() ? get_default_key_file() : options.key_file;
  config.socket = options.socket.empty()
                      ? local::prepare_default_socket(resolved.job, config.cluster)
                      : options.socket;
  config.socket_group = options.socket_group;
  return resolved;
}

}  // namespace rollcall::config
