#include "membership/services/status/status_service.h"

#include <format>

#include "membership/services/nodes/diagnostic_format.h"

namespace rollcall::agent {
namespace {

using local::EventType;
using local::Member;

std::string format_rank(const Member& member, const std::string& separator) {
  return member.rank ? separator + "rank " + std::to_string(*member.rank) : "";
}

std::string format_exit_details(const Member& member) {
  std::string text;
  if (member.status.reason != Reason::kNone)
    text.append(": ").append(to_name(member.status.reason));
  if (member.exit_code) text += ", status " + std::to_string(*member.exit_code);
  if (member.signal) text += ", signal " + std::to_string(*member.signal);
  if (member.oom) text += ", out of memory";
  if (!member.detail.empty()) text += ", " + member.detail;
  return text + format_rank(member, text.empty() ? ": " : ", ");
}

std::string format_member_details(const Member& member) {
  std::string text = member.kind == local::Kind::kNode ? ": " + member.address
                                                       : ": pid " + std::to_string(member.pid);
  text += format_rank(member, ", ");
  for (const auto& [key, value] : member.tags) text += ", " + key + "=" + value;
  return text;
}

// Logs one line per membership change. To limit volume, events of other nodes' workers are logged
// only for failures whose reason is not kNodeFailed.
void log_event(Log& log, const local::Event& event, const std::string& self) {
  if (event.type == EventType::kIsolated)
    return log.write_line(LogCategory::kStateChange, describe_isolation().text);
  if (event.type == EventType::kConnected)
    return log.write_line(LogCategory::kStateChange, "connected again");
  if (event.type == EventType::kGap) return log.write_line(LogCategory::kWarning, event.text);
  if (!event.member || !is_user_visible(event.type)) return;
  const Member& member = *event.member;
  if (member.name == self && event.type == EventType::kJoined) return;  // logged as "ready"
  if (member.kind == local::Kind::kWorker && member.node != self &&
      (event.type != EventType::kFailed || member.status.reason == Reason::kNodeFailed)) {
    return;
  }

  const std::string text = std::format("{} {}", member.name, to_name(event.type));
  switch (event.type) {
    case EventType::kJoined:
    case EventType::kUpdated:
      return log.write_line(LogCategory::kInfo, text + format_member_details(member));
    case EventType::kLeft:
      return log.write_line(LogCategory::kInfo, text + format_rank(member, ": "));
    case EventType::kRail: {
      const auto [rail_name, state] = get_changed_rail(event);
      return log.write_line(LogCategory::kStateChange,
                            std::format("{} {} {}", text, rail_name, to_name(state)));
    }
    default: return log.write_line(LogCategory::kStateChange, text + format_exit_details(member));
  }
}

}  // namespace

void StatusService::observe_event(const local::Event& event, Instant /*now*/) {
  if (event.type == EventType::kFailed)
    ++failure_counts_.at(std::size_t(event.member->status.reason));
  if (event.type == EventType::kSuspect) ++suspicion_count_;
  if (event.type == EventType::kCleared) ++cleared_count_;
  log_event(host_.get_log(), event, host_.get_config().name);
}

bool StatusService::handle_request(const Caller& caller, const local::Request& request, Instant) {
  if (!std::holds_alternative<local::GetStatus>(request)) return false;
  StatusSnapshot snapshot = host_.collect_status();
  std::vector<local::Counter>& counters = snapshot.report.counters;
  for (std::size_t cause = 0; cause < kRejectReasonNames.size(); ++cause) {
    counters.push_back({std::format("refused_{}", kRejectReasonNames.at(cause)),
                        snapshot.rejected_counts.at(cause)});
  }
  for (const MetricSample& sample : snapshot.samples) {
    counters.push_back({std::string(sample.name), sample.value});
  }
  host_.send_response(caller, std::move(snapshot.report));
  return true;
}

void StatusService::report_status(StatusSnapshot& snapshot) const {
  const Config& config = host_.get_config();
  swim::Report engine = host_.get_engine().get_report();
  local::StatusReport& report = snapshot.report;
  report.cluster = config.cluster;
  report.version = config.version;
  report.started = started_;
  report.socket = config.socket;
  report.timers = config.timers;
  report.observers = engine.observers;
  report.observed = engine.observed;
  for (const Rail rail : kRails) {
    report.rails[rail] = {.state = host_.get_engine().get_self().rails[rail],
                          .counters = engine.counters.rails[rail]};
  }
  for (const NetworkRail& network : host_.get_engine().get_self().networks) {
    if (network.state == RailState::kOff) continue;
    report.networks.push_back({network.get_rail_name(),
                               {.state = network.state,
                                .detail = network.has_carrier ? "" : "no carrier",
                                .counters = engine.counters.networks[network.interface]}});
  }
  snapshot.failure_counts = failure_counts_;
  snapshot.rejected_counts = engine.counters.rejected_counts;

  using enum MetricSample::Type;
  snapshot.add_samples(
      {{kCounter, "suspicions", "Members reported as suspect.", suspicion_count_},
       {kCounter, "suspicions_cleared", "Suspicions that were cleared.", cleared_count_},
       {kCounter, "refutations", "Suspicions or failure reports that this node refuted.",
        engine.counters.refutation_count},
       {kCounter, "probes_started", "Probes of a member.", engine.counters.probe_count},
       {kCounter, "host_checks", "TCP probes of a peer's kernel.",
        engine.counters.host_check_count},
       {kCounter, "pulls", "Fetches of another node's view.", engine.counters.pull_count},
       {kGauge, "local_health", "Lifeguard's score; 0 is healthy.",
        std::uint64_t(engine.local_health)},
       {kGauge, "open_probes", "Probes in progress.", engine.open_probe_count},
       {kGauge, "queued_rumours", "Node records queued for dissemination.",
        engine.queued_record_count},
       {kGauge, "queued_posts", "Slot updates queued for dissemination.",
        engine.queued_slot_count}});
}

}  // namespace rollcall::agent
