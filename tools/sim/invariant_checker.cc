#include "tools/sim/invariant_checker.h"

#include <algorithm>
#include <boost/icl/interval_set.hpp>
#include <format>
#include <ranges>
#include <stdexcept>
#include <utility>

#include "membership/swim/state/precedence.h"

namespace rollcall::sim {
namespace {

using namespace std::chrono_literals;
using swim::Change;

constexpr std::size_t kMaxViolationMessages = 8;
// The maximum time for which an outdated update may still be propagating.
constexpr Duration kMaxPropagationDelay = 1s;

using IntervalSet = boost::icl::interval_set<Duration::rep>;

}  // namespace

void InvariantChecker::on_started(HostId id) {
  hosts_[id].running = true;
  hosts_[id].view.assign(hosts_.size(), ViewEntry{});
  ++running_count_;
}

// A process starts a new generation if the cluster finalized its current one or holds a later one.
void InvariantChecker::start_generation(HostId id, Generation generation) {
  HostState& host = hosts_[id];
  if (!host.instances.empty()) {
    Instant& until = host.instances.back().until;
    until = std::min(until, scheduler_.get_now());
  }
  if (host.instances.size() >> kInstanceBits != 0)
    throw std::length_error("a host restarted too often; choose a shorter --duration");
  update_counts(id, host.view[id], -1);
  host.instance = host.instances.size();
  host.instances.push_back({generation, scheduler_.get_now()});
  host.alive_view_count = 0;
  host.view[id] = ViewEntry{State::kAlive, host.instance};
  update_counts(id, host.view[id], 1);
}

void InvariantChecker::on_ended(HostId id) {
  HostState& host = hosts_[id];
  if (!host.running) return;
  for (HostId subject = 0; subject < hosts_.size(); ++subject) {
    update_counts(subject, host.view[subject], -1);
  }
  host.running = false;
  host.view = std::vector<ViewEntry>();
  host.instances.back().until = scheduler_.get_now();
  --running_count_;
}

std::size_t InvariantChecker::begin_outage(Outage::Kind kind, std::vector<HostId> hosts) {
  std::ranges::sort(hosts);
  outages_.push_back({kind, std::move(hosts), scheduler_.get_now()});
  return outages_.size() - 1;
}

void InvariantChecker::update_counts(HostId subject, ViewEntry entry, int sign) {
  HostState& host = hosts_[subject];
  if (Status{entry.state}.is_live()) host.live_view_count += sign;
  if (entry.state == State::kAlive && entry.instance == host.instance)
    host.alive_view_count += sign;
}

void InvariantChecker::check_event(HostId observer, Change change, const NodeRecord& node) {
  const HostId subject = parse_host_name(node.name);
  if (!hosts_[observer].running) return;
  if (subject >= hosts_.size()) return report_violation(observer, node, "unknown host");
  const auto& instances = hosts_[subject].instances;
  if (subject == observer) {
    if (change == Change::kJoined || instances.back().generation != node.generation) {
      start_generation(subject, node.generation);
    }
    if (change == Change::kLeft) on_ended(subject);
    return;
  }
  const auto instance =
      std::ranges::find(instances | std::views::reverse, node.generation, &Instance::generation);
  if (instance == instances.rend()) return report_violation(observer, node, "unknown instance");
  ViewEntry& entry = hosts_[observer].view[subject];
  const ViewEntry current{change == Change::kDropped ? State::kMissing : node.status.state,
                          std::uint16_t(instances.rend() - instance - 1)};
  if (const char* violation = check_transition(change, entry, current, hosts_[subject])) {
    report_violation(observer, node, violation);
  }
  if (change == Change::kSuspect) ++suspicion_count_;
  const bool is_verdict = change == Change::kFailed || change == Change::kLeft;
  // A first report of a member repeats a verdict that was already checked at its origin.
  const bool is_first_report = entry.state == State::kMissing;
  if (is_verdict && !is_first_report && instance->until == kNever &&
      !justify_verdict(observer, subject, node)) {
    ++false_death_count_;
    report_violation(observer, node, "false death");
  }
  if (entry.state != current.state || entry.instance != current.instance)
    last_change_ = scheduler_.get_now();
  update_counts(subject, entry, -1);
  entry = current;
  update_counts(subject, entry, 1);
}

const char* InvariantChecker::check_transition(Change change, ViewEntry previous, ViewEntry current,
                                               const HostState& subject) const {
  const bool was_live = Status{previous.state}.is_live();
  const bool is_new = previous.state == State::kMissing || current.instance > previous.instance;
  if (current.instance < previous.instance && previous.state != State::kMissing)
    return "event for an older instance";
  if (is_new && was_live) return "new instance while the previous one is live";
  switch (change) {
    case Change::kJoined: return is_new ? nullptr : "duplicate join event";
    case Change::kFailed:
    case Change::kLeft: return was_live || is_new ? nullptr : "duplicate failed or left event";
    case Change::kSuspect:
      return previous.state == State::kAlive ? nullptr : "suspect event for a non-alive node";
    case Change::kCleared:
      return previous.state == State::kSuspect ? nullptr : "cleared event for a non-suspect node";
    case Change::kRecovered:
      if (subject.instances[current.instance].until < scheduler_.get_now() - kMaxPropagationDelay)
        return "recovery of a terminated instance";
      return previous.state == State::kFailed && !is_new ? nullptr
                                                         : "recovery without a preceding failure";
    default:
      return was_live == Status{current.state}.is_live() ? nullptr
                                                         : "state change without an event";
  }
}

// Returns whether the outages explain `verdict`, on the running instance of `subject`.
bool InvariantChecker::justify_verdict(HostId observer, HostId subject, const NodeRecord& verdict) {
  const auto make_interval = [this](Instant from, Instant until) {
    return IntervalSet::interval_type::right_open(
        from.time_since_epoch().count(),
        std::min(until, scheduler_.get_now()).time_since_epoch().count());
  };
  // Returns the intervals in which an outage of `kind` affected exactly one of the two hosts.
  const auto get_outage_intervals = [&](Outage::Kind kind, HostId included,
                                        std::optional<HostId> excluded = {}) {
    IntervalSet intervals;
    for (const Outage& outage : outages_) {
      const auto is_affected = [&](HostId host) {
        return std::ranges::binary_search(outage.hosts, host);
      };
      if (outage.kind == kind && is_affected(included) != (excluded && is_affected(*excluded))) {
        intervals += make_interval(outage.from, outage.until);
      }
    }
    return intervals;
  };
  using enum Outage::Kind;
  // Without an intermediary, a one-way link is indistinguishable from a dead one.
  IntervalSet no_path =
      get_outage_intervals(kOneWay, subject) & get_outage_intervals(kOneWay, observer);
  for (HostId intermediary = 0; intermediary < hosts_.size() && !no_path.empty(); ++intermediary) {
    if (intermediary == subject || intermediary == observer) continue;
    IntervalSet uptime;
    for (const Instance& instance : hosts_[intermediary].instances)
      uptime += make_interval(instance.from, instance.until);
    no_path -= uptime - get_outage_intervals(kPause, intermediary) -
               get_outage_intervals(kOneWay, intermediary) -
               get_outage_intervals(kDisconnected, intermediary, subject);
  }
  const IntervalSet paused = get_outage_intervals(kPause, subject);
  const IntervalSet paused_and_reset = paused & get_outage_intervals(kTcpReset, subject);
  const IntervalSet unreachable =
      get_outage_intervals(kDisconnected, subject, observer) + no_path + paused_and_reset +
      (paused &
       (get_outage_intervals(kTcpDropped, subject) + get_outage_intervals(kTcpDropped, observer)));
  const IntervalSet heartbeat_loss =
      get_outage_intervals(kLoss, subject) + get_outage_intervals(kOneWay, subject) + paused;
  // Outages with no packet between them count as one. A probe may send none for probe_interval,
  // and a lost heartbeat starts the silence before an outage that begins in the first attempts.
  const auto has_recent_interval = [&](const IntervalSet& silence, Duration min_duration) {
    const Duration::rep max_gap = Duration(verdict.timers.probe_interval).count();
    const auto recent = make_interval(scheduler_.get_now() - kMaxPropagationDelay, kNever);
    Duration::rep start = 0;
    Duration::rep end = 0;
    return std::ranges::any_of(silence, [&](const auto& interval) {
      if (interval.lower() - std::exchange(end, interval.upper()) > max_gap)
        start =
            interval.lower() - (contains(heartbeat_loss, interval.lower() - 1) ? max_gap / 2 : 0);
      return end - start >= min_duration.count() && end >= recent.lower();
    });
  };

  auto& justified_verdicts = hosts_[subject].instances.back().justified_verdicts;
  const Reason reason = verdict.status.reason;
  const std::pair key{verdict.incarnation, reason};
  const bool is_relayed = justified_verdicts.contains(key);
  bool is_justified = false;
  if (swim::is_lost(verdict.status)) {
    // A relayed verdict needs no second timeout, only a subject that could not refute it here.
    is_justified = (reason == Reason::kUnreachable &&
                    has_recent_interval(unreachable, verdict.timers.fail_after)) ||
                   has_recent_interval(unreachable + paused,
                                       is_relayed ? Duration{} : verdict.timers.stall_after);
  }
  if (is_justified) justified_verdicts.insert(key);
  return is_justified;
}

void InvariantChecker::report_violation(HostId observer, const NodeRecord& node,
                                        const char* violation) {
  report_violation(observer, std::format("{} {} {}: {}", node.name, to_name(node.status.state),
                                         to_name(node.status.reason), violation));
}

void InvariantChecker::report_violation(HostId observer, std::string_view text) {
  if (++violation_count_ > kMaxViolationMessages) return;
  violations_.push_back(
      std::format("{}us: n{} shows {}", scheduler_.get_elapsed() / 1us, observer, text));
}

bool InvariantChecker::are_views_correct() const {
  return std::ranges::all_of(hosts_, [this](const HostState& host) {
    return host.running ? host.alive_view_count == running_count_ : host.live_view_count == 0;
  });
}

std::string InvariantChecker::describe_incorrect_view() const {
  for (HostId observer = 0; observer < hosts_.size(); ++observer) {
    for (HostId subject = 0; hosts_[observer].running && subject < hosts_.size(); ++subject) {
      const ViewEntry entry = hosts_[observer].view[subject];
      const HostState& host = hosts_[subject];
      if (host.running ? entry.state != State::kAlive || entry.instance != host.instance
                       : Status{entry.state}.is_live()) {
        return to_host_name(observer) + " still shows " + to_host_name(subject) + ' ' +
               std::string(to_name(entry.state));
      }
    }
  }
  return {};
}

}  // namespace rollcall::sim
