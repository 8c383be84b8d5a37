#include "membership/services/journal/event_converter.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "membership/swim/state/membership_view.h"

namespace rollcall::journal {
namespace {

using local::EventType;
using namespace std::chrono_literals;

// The cluster clock's error between two hosts, and the delay until an agent sees a local exit.
constexpr Duration kExitUncertainty = 1ms;
// From an agent's death to its verdict at this node: two round trips and the dissemination.
constexpr Duration kCrashVerdictDelay = 2ms;
// For a failure that has no time of its own, such as a rank that never started.
constexpr Duration kUntimedUncertainty = 500ms;

bool is_verdict_from_silence(Reason reason) {
  return reason == Reason::kUnreachable || reason == Reason::kStalled;
}

// Whether the event has a worker's failure, or may correct the status or time of an earlier one.
bool has_worker_failure(const local::Event& event, const workers::WorkerRecord* record) {
  if (event.member->status.state != State::kFailed) return false;
  if (event.type == EventType::kAmended) {
    const Reason reason = event.member->status.reason;
    return (reason == Reason::kExited || reason == Reason::kLaunchFailed) && record &&
           !record->superseded;
  }
  return event.type == EventType::kFailed || event.type == EventType::kUpdated;
}

}  // namespace

MemberRecord EventConverter::make_record(EventType type, const local::Member& member,
                                         Duration cluster_time) {
  MemberRecord record{
      .type = type,
      .kind = member.kind,
      .name = member.name,
      .instance = member.instance,
      .reason = member.status.reason,
      .exit_status = workers::ExitStatus::from_code_or_signal(member.exit_code, member.signal),
      .pid = member.pid,
      .rank_plus_one = member.rank ? member.rank->get_value() + 1 : 0,
      .epid = member.epid,
      .group = member.group};
  set_time(record, {cluster_time});
  if (member.oom) record.exit_status.kind = workers::ExitStatus::Kind::kOomKill;
  if (type == EventType::kFailed) {
    record.tags = pack_tags(member.tags);
    record.detail = member.detail;
    record.address = member.address;
  }
  return record;
}

void EventConverter::set_time(MemberRecord& record, const TimeEstimate& estimate) {
  record.time_us = std::max(estimate.time, Duration{}) / 1us;
  record.uncertainty_us = std::uint32_t(std::min<std::int64_t>(
      estimate.uncertainty / 1us, std::numeric_limits<std::uint32_t>::max()));
}

void EventConverter::apply_outage(MemberRecord& record, const Outage& outage) {
  set_time(record, outage.start);
  // Each recovery raises the incarnation. A worker's exit has the occurrence 0.
  record.occurrence = outage.incarnation + 1;
  record.is_minority_verdict = outage.is_minority_verdict;
}

std::optional<MemberRecord> EventConverter::convert_event(const local::Event& event, Instant now) {
  if (!event.member) return std::nullopt;
  const Duration cluster_time = engine_.get_cluster_time(now);
  return event.member->kind == local::Kind::kNode ? convert_node_event(event, cluster_time)
                                                  : convert_worker_event(event, cluster_time);
}

// The engine may be ahead of the event, and have dropped the node. This node's timers stand in.
const NodeRecord& EventConverter::get_node_record(const std::string& name) const {
  const swim::Member* member = engine_.get_view().find(peer::hash_to_position(name));
  return member != nullptr ? member->get_record() : engine_.get_self();
}

std::optional<MemberRecord> EventConverter::convert_node_event(const local::Event& event,
                                                               Duration cluster_time) {
  const local::Member& node = *event.member;
  const bool was_live =
      std::exchange(live_node_count_, nodes_.get_live_count()) > nodes_.get_live_count();
  switch (event.type) {
    case EventType::kSuspect: {
      // A silent node is suspect after one to two probe intervals; see docs/design.md.
      const Duration interval = get_node_record(node.name).timers.probe_interval;
      outages_[node.name] = {.start = {cluster_time - interval * 3 / 2, interval}};
      return std::nullopt;
    }
    case EventType::kCleared:
    case EventType::kDropped: outages_.erase(node.name); return std::nullopt;
    case EventType::kRecovered: outages_.erase(node.name); [[fallthrough]];
    // A restarted node keeps its outage, for the workers that its new agent does not restore.
    case EventType::kJoined: return make_record(event.type, node, cluster_time);
    case EventType::kFailed:
    case EventType::kLeft: {
      if (!was_live) return std::nullopt;  // it ended before this agent joined, at an unknown time
      MemberRecord record = make_record(event.type, node, cluster_time);
      apply_outage(record, record_verdict(node, cluster_time));
      return record;
    }
    default: return std::nullopt;
  }
}

const EventConverter::Outage& EventConverter::record_verdict(const local::Member& node,
                                                             Duration cluster_time) {
  const NodeRecord& record = get_node_record(node.name);
  const Reason reason = node.status.reason;
  const Duration interval = record.timers.probe_interval;
  const auto [entry, is_new] = outages_.try_emplace(node.name);
  Outage& outage = entry->second;
  const bool was_suspect = !is_new && !outage.has_verdict;
  if (node.status.state == State::kLeft || (reason == Reason::kCrashed && !was_suspect)) {
    outage.start = {cluster_time - kCrashVerdictDelay / 2, kCrashVerdictDelay};
  } else if (!was_suspect) {
    const Duration timeout = reason == Reason::kUnreachable ? record.timers.fail_after
                             : reason == Reason::kStalled   ? record.timers.stall_after
                                                            : 0ms;
    outage.start = {cluster_time - timeout - interval / 2, interval};
  }
  const local::StateCounts& counts = nodes_.get_state_counts();
  const std::size_t alive_count = counts[std::size_t(State::kAlive)];
  const std::size_t unseen_count =
      counts[std::size_t(State::kSuspect)] + counts[std::size_t(State::kFailed)];
  // The other verdicts are final for a generation.
  outage.incarnation = is_verdict_from_silence(reason) ? record.incarnation.get_value() + 1 : 0;
  outage.is_minority_verdict = is_verdict_from_silence(reason) && alive_count <= unseen_count;
  outage.has_verdict = true;
  return outage;
}

std::optional<MemberRecord> EventConverter::convert_worker_event(const local::Event& event,
                                                                 Duration cluster_time) const {
  const local::Member& worker = *event.member;
  if (event.type == EventType::kRecovered) return make_record(event.type, worker, cluster_time);
  if (worker.status.state != State::kFailed) return std::nullopt;
  const workers::WorkerRecord* published = workers_.find_record(worker.name);
  if (!has_worker_failure(event, published)) return std::nullopt;

  MemberRecord record = make_record(EventType::kFailed, worker, cluster_time);
  const Reason reason = worker.status.reason;
  if (reason == Reason::kNodeFailed || reason == Reason::kAgentLost) {
    const auto outage = outages_.find(worker.node);
    if (outage == outages_.end()) return std::nullopt;  // as was its node's failure
    apply_outage(record, outage->second);
  } else if (published != nullptr && published->end_time_us != 0) {
    const std::chrono::microseconds end_time(
        std::min<std::uint64_t>(published->end_time_us, (cluster_time + kExitUncertainty) / 1us));
    set_time(record, {end_time, kExitUncertainty});
    if (reason == Reason::kHung) record.occurrence = published->end_time_us;
  } else {
    set_time(record, {cluster_time, kUntimedUncertainty});
  }
  return record;
}

}  // namespace rollcall::journal
