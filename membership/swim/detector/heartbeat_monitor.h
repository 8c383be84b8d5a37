#pragma once

#include "membership/swim/detector/prober.h"
#include "membership/swim/state/join_burst_detector.h"

namespace rollcall::swim {

struct HeartbeatMonitorDependencies {
  const Instant& now_;
  const JoinBurstDetector& join_burst_;
  const MembershipView& view_;
  Ring& ring_;
  const LocalHealth& health_;
  PacketChannel& channel_;
  CrashDetector& crash_detector_;
  Prober& prober_;
};

// Sends heartbeats to the ring successor, monitors those of the predecessor, and probes the
// suspects between the predecessor and this node.
//
// Wakeups dominate an idle agent's cost, so a node ticks on receipt of its predecessor's heartbeat.
// The leader of each such chain ticks 1/32 of an interval early, so that a follower's own timer
// fires only when the heartbeat is missing.
class HeartbeatMonitor : HeartbeatMonitorDependencies {
 public:
  HeartbeatMonitor(HeartbeatMonitorDependencies dependencies, Instant first_tick)
      : HeartbeatMonitorDependencies(dependencies), next_tick_(first_tick) {}

  // Ticks are at most one probe interval apart.
  [[nodiscard]] Instant get_next_tick() const { return next_tick_; }
  void on_tick();
  void on_heartbeat(const Contact& sender);
  // Called when a member becomes suspect or dead, which may change the monitored peers.
  void schedule_refresh() { refresh_at_ = kDistantPast; }
  void on_ring_changed() {
    refresh_at_ = std::min(refresh_at_, now_ + kProtocol.ring_change_delay);
  }
  // `queue_delay` is the time that the packet waited for a poll; silence counts from its send time.
  void on_peer_heard(const Contact& sender, Duration queue_delay = {});
  // Excludes a local pause of length `pause` from the measured silence.
  void postpone_deadlines(Duration pause);

  [[nodiscard]] Instant get_next_deadline() const {
    return std::min(get_refresh_time(), deadline_);
  }
  void run_timers();

 private:
  [[nodiscard]] Instant get_refresh_time() const {
    return is_waiting_ ? join_burst_.get_burst_end() : refresh_at_;
  }
  // Whether the heartbeats of monitored_peer_ trigger this node's ticks.
  [[nodiscard]] bool is_follower() const;
  void refresh_targets();
  void reset_deadline() { on_peer_heard(monitored_peer_); }

  Instant next_tick_;
  Instant last_tick_ = kDistantPast;
  Contact monitored_peer_;
  Duration interval_{};  // of monitored_peer_
  Instant heartbeat_due_at_;
  Instant deadline_ = kNever;
  Instant refresh_at_ = kNever;
  bool is_waiting_ = false;  // for a join burst to end
};

}  // namespace rollcall::swim
