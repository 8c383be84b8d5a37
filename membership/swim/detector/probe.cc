#include "membership/swim/detector/probe.h"

#include <algorithm>

namespace rollcall::swim {

Duration Probe::get_min_interval(const Timers& timers) {
  // Suspicion takes at most one probe_interval, and attempts_to_fail attempts fit in fail_after.
  return std::min<Duration>(timers.probe_interval, Duration(timers.fail_after) / 2) /
         kProtocol.fast_attempt_count;
}

Instant Probe::record_attempt(Instant now, Duration min_interval) {
  ++attempt_count_;
  if (host_silent_count_++ == 0 && host_is_up_) host_silent_since_ = now;
  grace_attempt_count_ = std::max(grace_attempt_count_ - 1, 0);
  // Wait for ICMP errors, which are rate-limited.
  const Instant unreachable_at =
      std::max({host_silent_since_ + timers_.fail_after, udp_refusal_due_at_,
                udp_host_answered_at_ + kProtocol.udp_host_timeout});
  const Instant stalled_at = silent_since_ + std::max(timers_.stall_after, timers_.fail_after);
  const auto mark_attempt = [now](Instant& attempt_at, bool condition) {
    if (condition) attempt_at = std::min(attempt_at, now);
  };
  mark_attempt(suspect_attempt_at_, attempt_count_ >= kProtocol.attempts_to_suspect);
  if (grace_attempt_count_ == 0) {
    mark_attempt(unreachable_attempt_at_,
                 host_silent_count_ >= kProtocol.attempts_to_fail && now >= unreachable_at);
    mark_attempt(stalled_attempt_at_,
                 host_is_up_ && attempt_count_ >= kProtocol.attempts_to_fail && now >= stalled_at);
  }
  if (attempt_count_ < kProtocol.fast_attempt_count ||
      (refusal_count_ > 0 && attempt_count_ < 2 * kProtocol.attempts_to_fail))
    return now + min_interval;

  // Spread the remaining attempts over the remaining time, with the last one at the deadline.
  const bool is_stalling = host_is_up_ && host_silent_count_ < kProtocol.attempts_to_suspect_host;
  const Instant due_at = is_stalling ? stalled_at : unreachable_at;
  const int remaining_count =
      std::max(kProtocol.attempts_to_fail - (is_stalling ? attempt_count_ : host_silent_count_), 1);
  const Duration max_interval = std::max<Duration>(timers_.probe_interval, min_interval);
  // An overdue verdict lacks only a nack, which faster attempts do not provide, so back off.
  const Instant decisive_at = std::min(unreachable_attempt_at_, stalled_attempt_at_);
  const Duration delay =
      decisive_at == kNever ? (due_at - now) / remaining_count : (now - decisive_at) / 4;
  if (decisive_at == kNever && remaining_count == 1 && due_at > now)
    return now + std::min(delay, max_interval);
  return now + std::clamp(delay, min_interval, max_interval);
}

void Probe::on_host_answered() {
  host_is_up_ = true;
  host_silent_count_ = 0;
  unreachable_attempt_at_ = kNever;
  udp_host_answered_at_ = kDistantPast;
}

void Probe::on_port_refused(Instant now) {
  ++refusal_count_;
  if (udp_refusal_due_at_ == kDistantPast && !udp_refused_)
    udp_refusal_due_at_ = now + kProtocol.udp_refusal_timeout;
}

void Probe::on_udp_refused() {
  udp_refused_ = true;
  udp_host_answered_at_ = kDistantPast;
}

void Probe::on_closed_udp_port_refused(Instant now) {
  if (udp_refused_) return;
  on_host_answered();
  udp_host_answered_at_ = now;
}

bool Probe::needs_udp_host_check(Instant now) const {
  // The first TCP checks have had two attempts to be answered. A refusal may be a firewall's.
  const bool is_tcp_inconclusive =
      host_silent_count_ > kProtocol.first_host_check_attempt + 2 || refusal_count_ > 0;
  return is_tcp_inconclusive && !udp_refused_ && attempt_count_ % 2 == 0 &&
         now >= udp_host_answered_at_ + kProtocol.icmp_interval;
}

void Probe::postpone_deadlines(Duration pause) {
  silent_since_ += pause;
  host_silent_since_ += pause;
  unreachable_attempt_at_ = stalled_attempt_at_ = kNever;
}

void Probe::on_suspicion_raised() {
  grace_attempt_count_ = kProtocol.attempts_to_refute;
  unreachable_attempt_at_ = stalled_attempt_at_ = kNever;
}

std::optional<Status> Probe::get_verdict(Instant failed_until) const {
  if (failed_until >= unreachable_attempt_at_) return Status{State::kFailed, Reason::kUnreachable};
  if (failed_until >= stalled_attempt_at_) return Status{State::kFailed, Reason::kStalled};
  if (failed_until < suspect_attempt_at_) return std::nullopt;
  const bool is_stalled =
      (host_is_up_ && refusal_count_ == 0) || udp_host_answered_at_ != kDistantPast;
  return Status{State::kSuspect, is_stalled ? Reason::kStalled : Reason::kUnreachable};
}

bool Probe::has_crash_evidence(Instant failed_until) const {
  return udp_refused_ && attempt_count_ >= kProtocol.attempts_to_fail &&
         refusal_count_ >= kProtocol.refusals_to_crash && failed_until >= suspect_attempt_at_;
}

}  // namespace rollcall::swim
