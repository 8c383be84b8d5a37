#pragma once

#include <optional>

#include "codec/base/node_record.h"
#include "membership/swim/protocol_config.h"

namespace rollcall::swim {

// The evidence about one unresponsive member and the verdict that it supports. Any reply from the
// member ends the probe. docs/design.md derives the attempt counts.
//
// An attempt counts once it is known to have failed: when an intermediary sends a nack for it or
// for a later attempt.
class Probe {
 public:
  // The member has been unresponsive since `silent_since`.
  Probe(const Timers& timers, Instant silent_since)
      : timers_(timers), silent_since_(silent_since), host_silent_since_(silent_since) {}

  // Returns the minimum interval between attempts.
  static Duration get_min_interval(const Timers& timers);

  [[nodiscard]] int get_attempt_count() const { return attempt_count_; }
  [[nodiscard]] Instant get_silent_since() const { return silent_since_; }
  // Returns the send time of the attempt whose failure makes the member suspect.
  [[nodiscard]] Instant get_suspect_attempt_time() const { return suspect_attempt_at_; }

  // Returns the time of the next attempt, normally at least `min_interval` after `now`.
  Instant record_attempt(Instant now, Duration min_interval);
  void on_nack(Instant attempt_sent_at) {
    nacked_until_ = std::max(nacked_until_, attempt_sent_at);
  }
  void on_host_answered();
  void on_port_refused(Instant now);
  void on_port_accepted() { refusal_count_ = 0; }
  // The kernel refused a datagram to the agent's port, or to its closed port.
  void on_udp_refused();
  void on_closed_udp_port_refused(Instant now);
  // Whether to ask the kernel by UDP, since it does not answer on TCP.
  [[nodiscard]] bool needs_udp_host_check(Instant now) const;
  // Excludes a local pause of length `pause` from the measured silence.
  void postpone_deadlines(Duration pause);
  // Grants attempts_to_refute more attempts before a failure, regardless of earlier ones.
  void on_suspicion_raised();

  // Returns the verdict, given that all attempts sent by `failed_until` have failed.
  [[nodiscard]] std::optional<Status> get_verdict(Instant failed_until) const;
  [[nodiscard]] std::optional<Status> get_confirmed_verdict() const {
    return get_verdict(nacked_until_);
  }
  // Whether the member's port has no TCP listener and no UDP socket. This needs no nack, but
  // requires
  // attempts_to_fail attempts because a firewall can also refuse both.
  [[nodiscard]] bool has_crash_evidence(Instant failed_until) const;

 private:
  Timers timers_;
  Instant silent_since_;
  Instant host_silent_since_;  // start of the kernel's silence
  int attempt_count_ = 0;
  int host_silent_count_ = 0;
  int refusal_count_ = 0;
  int grace_attempt_count_ = 0;
  bool host_is_up_ = false;
  bool udp_refused_ = false;
  Instant udp_refusal_due_at_ = kDistantPast;
  Instant udp_host_answered_at_ = kDistantPast;  // reset by other evidence about the host
  Instant nacked_until_ = kDistantPast;
  Instant suspect_attempt_at_ = kNever;
  Instant unreachable_attempt_at_ = kNever;
  Instant stalled_attempt_at_ = kNever;
};

}  // namespace rollcall::swim
