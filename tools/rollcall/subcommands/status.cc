#include <format>
#include <ranges>

#include "codec/crypto/key_text.h"
#include "codec/text/duration.h"
#include "codec/text/strings.h"
#include "tools/rollcall/output/agreement_format.h"
#include "tools/rollcall/output/json_format.h"
#include "tools/rollcall/output/text_format.h"
#include "tools/rollcall/subcommands/command.h"
#include "transport/os/clock.h"

namespace rollcall::cli {
namespace {

using local::StatusReport;

constexpr std::size_t kMaxGroupCount = 10;  // in the text output

auto format_fingerprints(const StatusReport& report) {
  return report.keys | std::views::transform(keys::format_fingerprint);
}

std::string format_rail(const local::RailReport& rail) {
  const RailCounters& counters = rail.counters;
  std::string text(to_name(rail.state));
  append_item(text, rail.detail, ": ");
  if (counters.packets_sent + counters.packets_received == 0) return text;
  text += std::format("; {} sent, {} received", format_count(counters.packets_sent, "packet"),
                      counters.packets_received);
  if (counters.send_failures > 0)
    append_item(text, format_count(counters.send_failures, "failed send"));
  if (counters.pings_sent > 0) {
    text += std::format(", {} of {} answered", counters.acks_received,
                        format_count(counters.pings_sent, "ping"));
  }
  if (counters.round_trip <= Duration::zero()) return text;
  return text + ", round trip " + format_rounded_duration(counters.round_trip);
}

void write_rail(JsonWriter& json, const local::RailReport& rail) {
  const RailCounters& counters = rail.counters;
  json.begin_object()
      .write_field("state", to_name(rail.state))
      .write_field("detail", rail.detail)
      .write_field("packets_sent", counters.packets_sent)
      .write_field("bytes_sent", counters.bytes_sent)
      .write_field("packets_received", counters.packets_received)
      .write_field("send_failures", counters.send_failures)
      .write_field("pings_sent", counters.pings_sent)
      .write_field("acks_received", counters.acks_received)
      .write_field("round_trip_ms", to_milliseconds(counters.round_trip))
      .end_object();
}

void print_json(Output& out, const StatusReport& report) {
  JsonWriter json = out.begin_json_line();
  json.write_field("name", report.self.name)
      .write_field("address", report.self.address)
      .write_field("cluster", report.cluster)
      .write_field("version", report.version)
      .write_field("pid", report.pid)
      .write_field("started", format_timestamp(report.started))
      .write_field("socket", report.socket)
      .write_field("key_file", report.key_file)
      .write_array_field("keys", format_fingerprints(report))
      .write_object_field("tags", report.self.tags)
      .write_field("isolated", report.isolated)
      .write_field("port_state", to_name(report.self.port_state));
  json.write_key("timers")
      .begin_object()
      .write_field("probe_interval_ms", report.timers.probe_interval.count())
      .write_field("fail_after_ms", report.timers.fail_after.count())
      .write_field("stall_after_ms", report.timers.stall_after.count())
      .end_object();
  write_state_counts(json, "nodes", report.nodes);
  write_state_counts(json, "workers", report.workers);
  write_agreement_fields(json, report.agreement);
  json.write_array_field("observers", report.observers)
      .write_array_field("observed", report.observed);
  json.write_key("rails").begin_object();
  for (const Rail rail : kRails) write_rail(json.write_key(to_name(rail)), report.rails[rail]);
  for (const auto& [name, rail] : report.networks) write_rail(json.write_key(name), rail);
  json.end_object().write_object_field("counters", report.counters);
  json.write_key("problems").begin_array();
  for (const local::Problem& problem : report.problems) {
    json.begin_object().write_field("kind", problem.kind).write_field("subject", problem.subject);
    json.write_field("text", problem.text).end_object();
  }
  json.end_array();
  out.end_json_line();
}

void print_text(Output& out, const StatusReport& report) {
  using enum TextStyle;
  const auto print_field = [&out](std::string_view label, std::string_view text,
                                  TextStyle style = kPlain) {
    if (!text.empty()) out.write_text(std::format("{:12}", label), kBold).write_line(text, style);
  };
  print_field("node", report.self.name + " at " + report.self.address);
  print_field("cluster", report.cluster);
  print_field("agent", std::format("rollcall {}, pid {}, up {}", report.version, report.pid,
                                   format_age(get_wall_time() - report.started)));
  print_field("socket", report.socket);
  print_field("keys", join_items(format_fingerprints(report)) + " in " + report.key_file);
  print_field("tags", format_tags(report.self.tags));
  print_field("timers", "probe every " + format_duration(report.timers.probe_interval) +
                            ", fail after " + format_duration(report.timers.fail_after) +
                            ", stall after " + format_duration(report.timers.stall_after));
  const std::string isolation = report.isolated ? "; this one is isolated" : "";
  print_field("nodes", format_state_counts(report.nodes) + isolation,
              report.isolated ? kError : kPlain);
  print_field("workers", format_state_counts(report.workers));
  for (const auto& [label, text, style] :
       format_agreement_status(report.agreement, kMaxGroupCount)) {
    print_field(label, text, style);
  }
  print_field("watches", join_items(report.observed));
  print_field("watched by", join_items(report.observers));
  const auto print_rail = [&](std::string_view name, const local::RailReport& rail) {
    print_field(name, format_rail(rail), rail.state == RailState::kDown ? kWarning : kPlain);
  };
  print_rail(to_name(Rail::kUdp), report.rails.udp);
  for (const auto& [name, rail] : report.networks) print_rail(name + ' ', rail);
  print_rail(to_name(Rail::kPsm2), report.rails.psm2);
  if (report.self.port_state != PortState::kNoAdapter) {
    print_field("adapter", std::string("port ").append(to_name(report.self.port_state)));
  }
  std::string_view label = "counters";
  for (const auto& [name, value] : report.counters) {
    if (value != 0) print_field(std::exchange(label, ""), std::format("{} {}", name, value));
  }

  out.end_line();
  if (report.problems.empty())
    return out.write_line("Nothing looks wrong with this agent.", kSuccess);
  out.write_line(format_count(report.problems.size(), "problem") + ':', kError);
  for (const local::Problem& problem : report.problems) out.write_line("  " + problem.text);
}

}  // namespace

int execute_status(Command& command) {
  command.parse_client_options();
  (command.json ? print_json : print_text)(command.out, command.fetch_status());
  return kExitSuccess;
}

}  // namespace rollcall::cli
