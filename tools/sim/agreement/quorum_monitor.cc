#include "tools/sim/agreement/quorum_monitor.h"

#include <ranges>

namespace rollcall::sim {
namespace {

using namespace std::chrono_literals;

constexpr int kTicksPerCheck = 100;
// Exceeds a round trip at the largest simulated delay, and the time between two checks.
constexpr Duration kMaxPacketAge = 400ms;
// The time to suspect the voters, and Replica::kBlockedTimeout.
constexpr Duration kMaxBlockingDelay = 3s;

}  // namespace

QuorumMonitor::QuorumMonitor(SimulationContext& context)
    : context_(context), agents_(context.nodes.size()) {
  run_tick();
}

void QuorumMonitor::read_status(HostId host) {
  const Node* node = context_.nodes[host].get();
  if (node == nullptr) return;
  const agent::StatusSnapshot snapshot = node->collect_status();
  Agent& agent = agents_[host];
  agent.status = snapshot.report.agreement;
  agent.voters.assign_range(agent.status.voters | std::views::transform(parse_host_name));
  agent.is_changing_voters =
      std::ranges::find(snapshot.samples, "changing_voters", &agent::MetricSample::name)->value !=
      0;
}

// A paused agent still has packets from before. During a change of voters the status has both
// sets, whose quorums may be the same two nodes.
void QuorumMonitor::update_reachability(HostId host) {
  const auto& ports = context_.network.ports;
  const auto is_reachable = [&](HostId voter) {
    return voter == host ||
           (context_.nodes[voter] && ports[host].ethernet && ports[voter].ethernet &&
            ports[host].partition_mask == ports[voter].partition_mask);
  };
  Agent& agent = agents_[host];
  const auto count = std::size_t(std::ranges::count_if(agent.voters, is_reachable));
  if (!context_.nodes[host] || context_.nodes[host]->is_paused() || agent.voters.empty() ||
      2 * count > agent.voters.size() || (agent.is_changing_voters && count >= 2)) {
    agent.quorum_at = context_.scheduler.get_now();
  }
}

bool QuorumMonitor::lacks_quorum(HostId host) {
  const auto is_overdue = [&] {
    return context_.scheduler.get_now() > agents_[host].quorum_at + kMaxPacketAge;
  };
  if (!is_overdue()) return false;
  read_status(host);
  update_reachability(host);
  return is_overdue();
}

void QuorumMonitor::check_agents() {
  std::vector<HostId> cut_off;
  for (HostId host = 0; host < agents_.size(); ++host) {
    read_status(host);
    const local::AgreementStatus& status = agents_[host].status;
    if (lacks_quorum(host)) {
      cut_off.push_back(host);
    } else {
      highest_commit_ = std::max(highest_commit_, {status.generation, status.commit_index});
    }
  }
  for (const HostId host : cut_off) {
    const local::AgreementStatus& status = agents_[host].status;
    if (status.generation == highest_commit_.first &&
        status.commit_index > highest_commit_.second) {
      context_.checker.report_violation(host, "a commit without a quorum");
    }
    if (status.quorum == local::QuorumState::kAvailable &&
        context_.scheduler.get_now() > agents_[host].quorum_at + kMaxBlockingDelay) {
      context_.checker.report_violation(host, "a quorum that it has lost");
    }
  }
}

// Faults start and end on whole milliseconds.
void QuorumMonitor::run_tick() {
  for (HostId host = 0; host < agents_.size(); ++host) update_reachability(host);
  if (++tick_count_ % kTicksPerCheck == 0) check_agents();
  context_.scheduler.schedule_after(1ms, [this] { run_tick(); });
}

void QuorumMonitor::set_absent(HostId observer, HostId subject, bool is_absent, bool is_lost) {
  const Instant now = context_.scheduler.get_now();
  const std::pair key(observer, subject);
  if (!is_absent) {
    if (const auto open = open_absences_.extract(key)) absences_[open.mapped()].until = now;
    return;
  }
  const auto [open, is_new] = open_absences_.try_emplace(key, absences_.size());
  if (is_new) absences_.push_back({observer, subject, now});
  absences_[open->second].is_lost |= is_lost;
}

void QuorumMonitor::on_agent_started(HostId host) {
  for (HostId subject = 0; subject < context_.nodes.size(); ++subject) {
    set_absent(host, subject, subject != host);
  }
}

void QuorumMonitor::on_agent_ended(HostId host) {
  // Its own absence is the downtime. A verdict's age passes from agent to agent, so no single
  // observer need span that.
  for (HostId subject = 0; subject < context_.nodes.size(); ++subject)
    set_absent(host, subject, subject == host);
}

void QuorumMonitor::record_event(HostId observer, const local::Event& event) {
  if (!event.member || event.member->kind != local::Kind::kNode) return;
  const Status status = event.member->status;
  set_absent(observer, parse_host_name(event.member->name), !status.is_live(),
             status.reason == Reason::kUnreachable || status.reason == Reason::kStalled);
}

bool QuorumMonitor::has_verdict(HostId subject, Instant from, Instant until) const {
  // The tolerance exceeds the drift of a clock.
  const Duration stall_after = Duration(context_.timers.stall_after) * 99 / 100;
  std::set<HostId> observers;
  bool is_overdue = false;
  for (const Absence& absence : absences_) {
    if (absence.subject != subject || absence.until < from || absence.from > until) continue;
    if (absence.observer != subject) observers.insert(absence.observer);
    is_overdue |= absence.is_lost || absence.from + stall_after <= std::min(absence.until, until);
  }
  return is_overdue && observers.size() >= 2;
}

}  // namespace rollcall::sim
