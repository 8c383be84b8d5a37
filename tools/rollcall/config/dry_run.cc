#include "tools/rollcall/config/dry_run.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <utility>
#include <vector>

#include "codec/hostlist/hostlist.h"
#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "codec/text/json_writer.h"
#include "codec/text/strings.h"
#include "transport/ip/interfaces.h"

namespace rollcall::config {
namespace {

using Rows = std::vector<std::pair<std::string, std::string>>;

std::string format_advertise_address(const agent::Config& config) {
  Address address = config.advertise;
  if (address.port == 0) address.port = config.bind.port;
  if (transport::is_wildcard(address)) {
    const auto selected = transport::select_addresses(
        transport::list_interface_addresses().value_or(std::vector<transport::InterfaceAddress>{}),
        config.interfaces);
    if (selected.empty()) return "auto";
    address.ip = selected.front().address.ip;
  }
  return address.to_string();
}

// The settings that are a single string in both text and JSON output. Empty means unset.
Rows make_scalar_rows(const ResolvedConfig& resolved) {
  const agent::Config& config = resolved.config;
  return {
      {"name", config.name},
      {"cluster", config.cluster},
      {"job", resolved.job},
      {"bind", config.bind.to_string()},
      {"iface", join_items(config.interfaces, ",")},
      {"advertise", format_advertise_address(config)},
      {"key_file", config.key_file.string()},
      {"socket", config.socket},
      {"socket_group", config.socket_group ? std::to_string(*config.socket_group) : ""},
      {"journal", config.journal_directory.string()},
      {"probe_interval", format_duration(config.timers.probe_interval)},
      {"fail_after", format_duration(config.timers.fail_after)},
      {"stall_after", format_duration(config.timers.stall_after)},
      {"psm2", std::string(kPsm2ModeNames.at(std::size_t(config.psm2.mode)))},
      {"psm2_poll", std::string(kPsm2PollingNames.at(std::size_t(config.psm2.polling)))},
      {"psm2_reserve", config.psm2.task_count ? std::to_string(*config.psm2.task_count) : ""},
      {"metrics", config.metrics ? config.metrics->to_string() : ""},
  };
}

std::vector<std::string> get_roster_names(const ResolvedConfig& resolved) {
  return {std::from_range, resolved.config.roster | std::views::transform(&agent::Host::name)};
}

// `db:7951,n[1-3] (4)`.
std::string summarize_hosts(const std::vector<std::string>& hosts) {
  return hosts.empty() ? "" : std::format("{} ({})", hostlist::compress_hosts(hosts), hosts.size());
}

}  // namespace

std::string format_config_text(const ResolvedConfig& resolved) {
  Rows rows = make_scalar_rows(resolved);
  rows.emplace_back("supervise", resolved.supervise ? "yes" : "no");
  for (const auto& [key, value] : resolved.config.tags) rows.emplace_back("tag", key + '=' + value);
  rows.emplace_back("peers", summarize_hosts(resolved.peers));
  rows.emplace_back("roster", summarize_hosts(get_roster_names(resolved)));
  std::string text;
  for (auto& [name, value] : rows) {
    std::ranges::replace(name, '_', '-');
    text += std::format("{:16}{}\n", name, value.empty() ? "none" : to_printable(value));
  }
  return text;
}

std::string format_config_json(const ResolvedConfig& resolved) {
  std::string text;
  JsonWriter json(text);
  json.begin_object();
  for (const auto& [key, value] : make_scalar_rows(resolved)) json.write_field_or_null(key, value);
  json.write_field("port", resolved.config.bind.port)
      .write_field("supervise", resolved.supervise)
      .write_object_field("tags", resolved.config.tags)
      .write_array_field("peers", resolved.peers)
      .write_array_field("roster", get_roster_names(resolved))
      .end_object();
  return text + '\n';
}

}  // namespace rollcall::config
