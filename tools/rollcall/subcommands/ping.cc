#include <algorithm>
#include <format>
#include <ranges>

#include "codec/hostlist/hostlist.h"
#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "codec/text/natural_order.h"
#include "tools/rollcall/output/json_format.h"
#include "tools/rollcall/output/table.h"
#include "tools/rollcall/output/text_format.h"
#include "tools/rollcall/subcommands/command.h"

namespace rollcall::cli {
namespace {

using local::PingReport;
using Outcome = PingReport::Outcome;

constexpr std::array<std::string_view, 3> kOutcomeNames{"off", "answered", "silent"};

// A round in a large cluster can take minutes, so this waits for as long as the agent responds.
PingReport fetch_report(const Command& command, const local::Ping& request) {
  client::Connection agent = command.connect_to_agent();
  agent.send_request(request);
  for (bool has_warned = false;;) {
    const Instant deadline = client::make_deadline(request.timeout + std::chrono::seconds(1));
    if (auto response = agent.receive_response(deadline)) return std::get<PingReport>(*response);
    for (const local::Problem& problem : command.fetch_status().problems) {
      if (problem.kind != "ping-throttled" || std::exchange(has_warned, true)) continue;
      print_error("ping", problem.text);
    }
  }
}

// One rail's results, in the order of the report's rows.
struct Column {
  std::string rail_name;
  std::vector<PingReport::Result> results;
};

// Returns UDP, each of its networks, and PSM2.
std::vector<Column> list_columns(const PingReport& report) {
  std::vector<Column> columns;
  for (const PingReport::Row& row : report.rows) {
    std::vector<PingReport::NetworkResult> rails = row.networks;
    rails.insert(rails.begin(), {std::string(to_name(Rail::kUdp)), row.rails.udp});
    rails.push_back({std::string(to_name(Rail::kPsm2)), row.rails.psm2});
    columns.resize(rails.size());
    for (auto&& [column, rail] : std::views::zip(columns, rails)) {
      column.rail_name = rail.name;
      column.results.push_back(rail.result);
    }
  }
  return columns;
}

void print_json(Output& out, const PingReport& report, const std::vector<Column>& columns) {
  JsonWriter json = out.begin_json_line();
  json.write_key("members").begin_array();
  for (const auto& [index, row] : std::views::enumerate(report.rows)) {
    json.begin_object().write_field("member", row.node).write_key("rails").begin_object();
    for (const Column& column : columns) {
      const auto [outcome, rtt] = column.results.at(index);
      json.write_key(column.rail_name).begin_object();
      json.write_field("outcome", kOutcomeNames.at(std::size_t(outcome)));
      if (outcome == Outcome::kAcked) json.write_field("round_trip_ms", to_milliseconds(rtt));
      json.end_object();
    }
    json.end_object().end_object();
  }
  json.end_array();
  out.end_json_line();
}

void print_summary(Output& out, const Column& column) {
  std::size_t pinged_count = 0;
  std::vector<Duration> round_trips;
  for (const auto [outcome, round_trip] : column.results) {
    if (outcome != Outcome::kOff) ++pinged_count;
    if (outcome == Outcome::kAcked) round_trips.push_back(round_trip);
  }
  if (pinged_count == 0) return;
  std::ranges::sort(round_trips);
  out.write_text(column.rail_name, TextStyle::kBold);
  out.write_text(std::format(": {} of {} answered", round_trips.size(), pinged_count));
  if (!round_trips.empty()) {
    out.write_text(", median " + format_rounded_duration(round_trips[round_trips.size() / 2]));
    out.write_text(", worst " + format_rounded_duration(round_trips.back()));
  }
  out.end_line();
}

void print_table(Output& out, const PingReport& report, const std::vector<Column>& columns) {
  if (report.rows.empty()) return out.write_line("There is no other live node to ping.");
  constexpr std::array kStyles{TextStyle::kDim, TextStyle::kSuccess, TextStyle::kError};
  std::vector<std::string_view> headers{"NODE", "UDP"};
  // An interface's name is case-sensitive.
  for (const PingReport::NetworkResult& network : report.rows.front().networks)
    headers.push_back(network.name);
  headers.emplace_back("PSM2");
  Table table(headers);
  for (const auto& [index, row] : std::views::enumerate(report.rows)) {
    table.add_cell(row.node);
    for (const Column& column : columns) {
      const auto [outcome, round_trip] = column.results.at(index);
      table.add_cell(outcome == Outcome::kAcked ? format_rounded_duration(round_trip)
                                                : kOutcomeNames.at(std::size_t(outcome)),
                     kStyles.at(std::size_t(outcome)));
    }
  }
  table.print_rows(out);
  out.end_line();
  for (const Column& column : columns) print_summary(out, column);
}

// Returns the text that precedes the advice in the error, or an empty string on success.
std::string describe_failures(const PingReport& report, const std::vector<Column>& columns,
                              const std::string& required_rail) {
  const bool is_any_required = !required_rail.empty();
  if (is_any_required && report.rows.empty())
    return "the rail was not tested: no other node is live; ";
  if (is_any_required && !std::ranges::contains(columns, required_rail, &Column::rail_name))
    return "this node has no rail named " + quote_text(required_rail) + "; ";
  std::string failures;
  const auto add_failure = [&](const Column& column, Outcome outcome, std::string_view phrase) {
    std::vector<std::string> nodes;
    for (const auto& [row, result] : std::views::zip(report.rows, column.results)) {
      if (result.outcome == outcome) nodes.push_back(row.node);
    }
    if (nodes.empty()) return;
    failures +=
        std::format("{} is {} {}; ", column.rail_name, phrase, hostlist::compress_hosts(nodes));
  };
  for (const Column& column : columns) {
    if (is_any_required && column.rail_name != required_rail) continue;
    add_failure(column, Outcome::kNoResponse, "silent at");
    if (is_any_required) add_failure(column, Outcome::kOff, "off to");
  }
  return failures;
}

}  // namespace

int execute_ping(Command& command) {
  std::string required_rail;
  Duration timeout = local::Ping{}.timeout;
  const auto set_rail = [&required_rail](const std::string& name) {
    if (!std::ranges::contains(kRailNames, name) && !name.starts_with("udp/")) {
      throw std::invalid_argument(quote_text(name) + " is not one of udp, psm2, udp/INTERFACE");
    }
    required_rail = name;
  };
  command.add_option("--rail", "udp|psm2", set_rail,
                     "Check only this rail, or a network such as udp/ib0, and fail if it is off");
  command.add_duration("--timeout", timeout, "How long to wait for each node");
  command.set_footer("The status is 1 if a node is silent on a rail that both ends have.");
  command.parse_client_options();
  PingReport report = fetch_report(command, {to_agent_timeout(timeout)});
  std::ranges::sort(report.rows, NaturalLess(), &PingReport::Row::node);
  const std::vector<Column> columns = list_columns(report);
  (command.json ? print_json : print_table)(command.out, report, columns);

  const std::string failures = describe_failures(report, columns, required_rail);
  if (!failures.empty()) throw std::runtime_error(failures + "see 'rollcall status'");
  return kExitSuccess;
}

}  // namespace rollcall::cli
