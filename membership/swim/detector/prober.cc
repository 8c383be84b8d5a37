#include "membership/swim/detector/prober.h"

#include <algorithm>

namespace rollcall::swim {

Prober::ActiveProbe* Prober::open_probe(const Contact& subject, Instant silent_since) {
  if (const auto found = probes_.find(subject.position); found != probes_.end())
    return &found->second;
  const Member* member = view_.find(subject);
  if (!member || !member->get_record().status.is_live() ||
      probes_.size() >= 2 * kProtocol.max_sweep)
    return nullptr;
  ++counters_.probe_count;
  next_deadline_ = kDistantPast;
  const Probe probe(member->get_record().timers, silent_since);
  return &probes_.try_emplace(subject.position, subject, probe, now_).first->second;
}

void Prober::close_probe(Position subject) {
  probes_.erase(subject);
  if (probes_.empty()) next_deadline_ = kNever;
}

void Prober::cancel_probes() {
  probes_.clear();
  next_deadline_ = kNever;
}

bool Prober::verify_status(const Contact& subject, peer::ReportedStatus reported_status) {
  const std::size_t previous_count = probes_.size();
  // Reserve max_sweep probe slots for predecessor monitoring.
  if (previous_count >= kProtocol.max_sweep) return false;
  if (ActiveProbe* active = open_probe(subject, now_)) active->reported_status = reported_status;
  return probes_.size() > previous_count;
}

void Prober::start_sweep(const Contact& subject, Instant silent_since) {
  ActiveProbe* active = open_probe(subject, silent_since);
  if (!active || std::exchange(active->in_sweep, true)) return;
  sweep_front_ = subject.position;
  sweep_capacity_ = kProtocol.max_sweep - 1;
  if (active->probe.get_attempt_count() >= kProtocol.sweep_widen_attempt) widen_sweep();
}

void Prober::widen_sweep() {
  const Position self = view_.get_self().get_position();
  for (int added_count = 0; added_count < kProtocol.sweep_widen_count && sweep_capacity_ > 0;
       --sweep_capacity_) {
    const Member* member = view_.find_previous(sweep_front_, &Member::is_live);
    if (!member || self - member->get_position() <= self - sweep_front_) return;
    sweep_front_ = member->get_position();
    ActiveProbe* active = open_probe(member->get_contact(), now_);
    if (!active) return;
    active->in_sweep = true;
    if (active->probe.get_attempt_count() < kProtocol.sweep_widen_attempt) ++added_count;
  }
}

void Prober::on_peer_heard(const Contact& sender) {
  agent_heard_at_ = now_;
  if (!std::ranges::contains(recent_senders_, sender)) recent_senders_.push_back(sender);
  const auto found = probes_.find(sender.position);
  if (found == probes_.end() || found->second.subject != sender) return;
  // The sender monitors its own predecessors.
  if (found->second.in_sweep) sweep_capacity_ = 0;
  close_probe(sender.position);
}

void Prober::on_ack(const Contact& sender, Instant ping_sent_at) {
  // Take one sample per probe: a resumed agent acks all its queued pings at once.
  if (probes_.contains(sender.position)) health_.sample_round_trip(now_ - ping_sent_at);
}

bool Prober::on_ping_report(const Contact& intermediary, const peer::PingReport& report,
                            Instant request_sent_at) {
  const auto found = probes_.find(report.subject);
  if (found == probes_.end()) return false;
  ActiveProbe& active = found->second;
  // A response to an earlier probe says nothing about the present silence.
  if (request_sent_at < active.probe.get_silent_since()) return false;
  if (report.outcome == peer::ProbeOutcome::kAcked) {
    if (active.in_sweep) sweep_capacity_ = 0;
    close_probe(report.subject);
    return true;
  }
  health_.sample_round_trip(now_ - request_sent_at - report.timeout);
  if (probes_.size() > 1) disseminator_.add_retransmit_target(intermediary);
  if (report.outcome == peer::ProbeOutcome::kHostOnly && !active.address_reassigned)
    active.probe.on_host_answered();
  active.probe.on_nack(request_sent_at);
  // Defer the verdict to run_timers(): the member's own ack may be next in the socket.
  const auto verdict = active.probe.get_confirmed_verdict();
  if (verdict && verdict->state != view_.find(report.subject)->get_record().status.state)
    next_deadline_ = kDistantPast;
  return false;
}

void Prober::on_host_answered(const Address& checked_address, HostCheckResult answer) {
  for (auto&& [position, active] : probes_) {
    const Port port = identify_port(active, checked_address);
    if (port == Port::kOtherHost) continue;
    const bool is_on_path = checked_address.ip == active.subject.address.ip;
    if (is_on_path) active.answered_attempt = active.probe.get_attempt_count();
    if (answer == HostCheckResult::kRefused &&
        (crash_detector_.is_tcp_blocked(active.subject) ||
         standby_links_.is_firewalled(active.subject, checked_address)))
      continue;
    host_heard_at_ = now_;
    if (port == Port::kListener) {
      // A link stays open if its network fails before the process exits.
      active.last_port_refused = answer == HostCheckResult::kRefused &&
                                 !(is_on_path && crash_detector_.has_open_link(active.subject));
      if (answer == HostCheckResult::kRefused && !active.last_port_refused)
        active.is_refused_with_open_link = true;
      active.last_port_refused ? active.probe.on_port_refused(now_)
                               : active.probe.on_port_accepted();
    }
    // Until the link has been pinged, the kernel that refuses may be another host's.
    const bool is_link_untested = active.is_awaiting_fin() || (active.is_refused_with_open_link &&
                                                               active.probe.get_attempt_count() ==
                                                                   active.first_link_ping_attempt);
    if (!active.last_port_refused && !is_link_untested) active.probe.on_host_answered();
  }
}

void Prober::on_udp_refused(const Address& address) {
  for (auto&& [position, active] : probes_) {
    const Port port = identify_port(active, address);
    if (port == Port::kListener) active.probe.on_udp_refused();
    if (port != Port::kClosed) continue;
    active.probe.on_closed_udp_port_refused(now_);
    host_heard_at_ = now_;
  }
}

Prober::Port Prober::identify_port(const ActiveProbe& active, const Address& address) const {
  const Member& member = *view_.find(active.subject);
  if (active.address_reassigned ||
      (address.ip != active.subject.address.ip &&
       !std::ranges::contains(paths_.list_other_networks(member), address.ip, &Address::ip)))
    return Port::kOtherHost;
  if (address.port == active.subject.address.port) {
    if (address == active.subject.address) return Port::kListener;
    // On a network that is not up, a firewall or another host may be what refuses.
    return paths_.is_network_up(member, address) ? Port::kListener : Port::kOtherHost;
  }
  return address.port == member.get_record().closed_port ? Port::kClosed : Port::kOtherHost;
}

void Prober::on_member_changed(const Member& before, const Member& after) {
  if (after.is_alive() && after.interned != before.interned) {
    for (auto&& [position, active] : probes_) {
      if (position != after.get_position() &&
          after.get_record().has_address(active.subject.address))
        active.address_reassigned = true;
    }
  }
  if (!before.interned || probes_.empty()) return;
  const bool refuted = after.interned != before.interned && after.is_alive();
  const bool ended = !after.interned || !after.get_record().status.is_live() ||
                     (before.is_live() && !after.is_live());
  if (ended || refuted || after.get_contact() != before.get_contact())
    close_probe(before.get_position());
}

void Prober::postpone_deadlines(Duration pause) {
  for (auto&& [position, active] : probes_) active.probe.postpone_deadlines(pause);
}

Duration Prober::get_attempt_interval(const Member& member) const {
  const Duration min_interval = std::max(Probe::get_min_interval(member.get_record().timers),
                                         health_.get_round_trip() / kProtocol.attempts_to_suspect);
  return min_interval * std::int64_t(std::max(probes_.size(), kProtocol.max_probes_at_full_rate)) /
         std::int64_t(kProtocol.max_probes_at_full_rate);
}

Duration Prober::get_timeout(const Member& member) const {
  return health_.get_timeout(2 * get_attempt_interval(member));
}

bool Prober::run_timers() {
  if (now_ < next_deadline_) return false;
  // Copy the keys: verdicts and sweeps modify probes_.
  for (const Position subject : auto(probes_.keys())) {
    evaluate_probe(subject);
    const auto found = probes_.find(subject);
    if (found == probes_.end() || found->second.next_attempt_at > now_) continue;
    send_attempt(found->second, *view_.find(subject));
    if (found->second.in_sweep &&
        found->second.probe.get_attempt_count() == kProtocol.sweep_widen_attempt)
      widen_sweep();
  }
  next_deadline_ = kNever;
  for (const ActiveProbe& active : probes_.values())
    next_deadline_ = std::min(next_deadline_, active.next_attempt_at);
  return std::exchange(lost_last_peer_, false) || is_cluster_silent();
}

void Prober::send_attempt(ActiveProbe& active, const Member& member) {
  active.next_attempt_at = active.probe.record_attempt(now_, get_attempt_interval(member));
  active.subject.address = paths_.get_address(member);
  const int attempt_count = active.probe.get_attempt_count();
  const bool is_full_probe = probes_.size() <= kProtocol.max_full_probes;
  channel_.send_ping(active.subject, Route::kUrgent, peer::PingPurpose::kProbe,
                     active.reported_status);
  if (attempt_count == 1) {
    active.next_attempt_at = std::max(active.next_attempt_at, now_ + health_.get_round_trip());
    return;
  }
  ping_link(active, member.get_record().timers);
  request_indirect_probe(member, is_full_probe && attempt_count % 4 == 0);
  if (is_full_probe && attempt_count >= kProtocol.first_double_indirect_attempt)
    request_indirect_probe(member, false);
  check_host(active, active.subject.address, is_full_probe);
  // A stopped or dead agent cannot show by an ack that only the network of its path has failed.
  if (attempt_count <= active.answered_attempt + kProtocol.attempts_to_check_other_networks) return;
  for (const Address& address : paths_.list_other_networks(member))
    check_host(active, address, is_full_probe);
}

void Prober::ping_link(ActiveProbe& active, const Timers& timers) {
  const int attempt_count = active.probe.get_attempt_count();
  if (active.is_awaiting_fin()) {
    if (now_ < active.probe.get_silent_since() + Duration(timers.fail_after) / 2) return;
  } else if (attempt_count % kProtocol.attempts_per_link_ping != 0 ||
             attempt_count > kProtocol.attempts_to_fail) {
    return;
  }
  if (active.first_link_ping_attempt == 0) active.first_link_ping_attempt = attempt_count;
  crash_detector_.send_link_ping(active.subject);
}

void Prober::check_host(const ActiveProbe& active, const Address& address, bool is_full_probe) {
  const int attempt_count = active.probe.get_attempt_count();
  // A stopped agent's listener may drop connections, but the closed port always refuses them.
  const Address closed_address{address.ip, view_.find(active.subject)->get_record().closed_port};
  if (attempt_count >= kProtocol.first_host_check_attempt &&
      (is_full_probe || attempt_count % 2 == 1)) {
    const bool use_closed_port = attempt_count % 4 == 1 && closed_address.port != 0;
    channel_.check_host(use_closed_port ? closed_address : address);
  }
  if (closed_address.port != 0 && active.probe.needs_udp_host_check(now_) &&
      (is_full_probe || attempt_count % 8 == 0))
    channel_.check_udp_port(closed_address);
}

void Prober::request_indirect_probe(const Member& subject, bool check_host) {
  // Fingers provide path diversity; recent senders still work when most members are dead.
  const auto& fingers = ring_.get_fingers();
  for (std::size_t remaining_count = 2 * (fingers.size() + recent_senders_.size());
       remaining_count > 0; --remaining_count) {
    const std::size_t index = intermediary_index_++;
    const bool from_fingers = index % 2 == 0;
    const std::size_t candidate_count = from_fingers ? fingers.size() : recent_senders_.size();
    if (candidate_count == 0) continue;
    const Contact intermediary = from_fingers ? fingers[index / 2 % candidate_count]
                                              : recent_senders_[index / 2 % candidate_count];
    const Member* member = view_.find(intermediary);
    if (!member || !member->is_alive() || member == &subject) continue;
    const auto probed = probes_.find(intermediary.position);
    if (probed != probes_.end() &&
        probed->second.probe.get_attempt_count() >= kProtocol.sweep_widen_attempt)
      continue;
    const peer::PingRequest request{
        std::chrono::ceil<std::chrono::microseconds>(get_timeout(subject)), check_host};
    // The intermediary passes this status on to the subject.
    NodeRecord record = subject.get_record();
    record.status = subject.get_reported_status();
    channel_.send_message(intermediary,
                          {.token = to_time_token(now_),
                           .body = request,
                           .records = {{&record, subject.get_position()}}},
                          Route::kUrgent);
    return;
  }
}

bool Prober::has_no_intermediary(const ActiveProbe& active, const Member& member) const {
  if (view_.get_counts().alive_count == (member.is_alive() ? 1 : 0)) return true;
  // All other agents are stopped or dead, but the network works.
  return agent_heard_at_ < active.probe.get_silent_since() &&
         host_heard_at_ >= active.probe.get_silent_since();
}

void Prober::evaluate_probe(Position subject) {
  const auto found = probes_.find(subject);
  if (found == probes_.end()) return;
  Probe& probe = found->second.probe;
  const Member& member = *view_.find(subject);
  const Instant timed_out_until = now_ - 2 * get_timeout(member);
  if (probe.has_crash_evidence(timed_out_until) && can_declare_crash(found->second))
    return disseminator_.publish_status(member, {State::kFailed, Reason::kCrashed});

  if (const auto verdict = probe.get_confirmed_verdict()) {
    if (member.get_record().status.state == State::kAlive) {
      probe.on_suspicion_raised();
      return disseminator_.publish_status(member, {State::kSuspect, verdict->reason});
    }
    if (verdict->state == State::kFailed) return disseminator_.publish_status(member, *verdict);
  }
  if (!has_no_intermediary(found->second, member)) return;
  const auto verdict = probe.get_verdict(timed_out_until);
  if (verdict && !member.is_live()) return close_probe(subject);
  if (!verdict || verdict->state == member.get_effective_status().state) return;
  view_.set_local_status(subject, *verdict, verdict->state == State::kFailed);
  lost_last_peer_ = view_.get_counts().live_count == 0 && verdict->reason == Reason::kUnreachable;
}

// Refusals do not show who sent them. An observer's link does, unless it never had one.
bool Prober::can_declare_crash(const ActiveProbe& active) const {
  if (active.address_reassigned || crash_detector_.has_broken_link(active.subject)) return false;
  // A suspect whose link was never closed may still run, and be the subject's observer.
  const auto may_be_observer = [&](const Contact& peer) {
    return peer.position != active.subject.position &&
           (crash_detector_.has_open_link(peer) || crash_detector_.has_broken_link(peer));
  };
  return ring_.is_observer_of(active.subject.position) &&
         std::ranges::count_if(ring_.get_monitored_peers(), may_be_observer) < 2;
}

void Prober::declare_crashed(const Contact& subject) {
  const Member* member = view_.find(subject);
  // A node whose UDP rail is down may refuse datagrams while it runs, so its probe decides.
  if (member && member->is_live() && member->get_record().rails.udp != RailState::kDown)
    disseminator_.publish_status(*member, {State::kFailed, Reason::kCrashed});
}

bool Prober::is_cluster_silent() const {
  const std::size_t required_count = std::min(view_.get_counts().live_count, kProtocol.max_sweep);
  if (required_count < 2 || probes_.size() < required_count) return false;
  const Instant heard_at = std::max(agent_heard_at_, host_heard_at_);
  const auto is_silent = [&](const ActiveProbe& active) {
    const Instant silent_since = active.probe.get_silent_since();
    const Instant suspect_at = active.probe.get_suspect_attempt_time();
    const Instant timed_out_until = now_ - 4 * get_timeout(*view_.find(active.subject));
    // A reply during the probe counts only until the time to suspicion elapses again.
    return suspect_at <= timed_out_until &&
           heard_at < std::max(silent_since, timed_out_until - (suspect_at - silent_since));
  };
  return std::size_t(std::ranges::count_if(probes_.values(), is_silent)) >= required_count;
}

}  // namespace rollcall::swim
