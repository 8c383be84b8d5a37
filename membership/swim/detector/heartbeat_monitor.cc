#include "membership/swim/detector/heartbeat_monitor.h"

namespace rollcall::swim {

void HeartbeatMonitor::on_tick() {
  if (const auto& fingers = ring_.get_fingers(); !fingers.empty()) {
    channel_.send_message(fingers.front(), {.body = peer::Heartbeat{view_.get_digest()}},
                          Route::kRoutine);
  }
  refresh_targets();
  const Duration interval = view_.get_self().get_record().timers.probe_interval;
  last_tick_ = now_;
  next_tick_ = now_ + interval - (is_follower() ? Duration{} : interval / 32);
}

void HeartbeatMonitor::on_heartbeat(const Contact& sender) {
  // Ignore a heartbeat within interval_ / 8 of the last tick: the leader's lead absorbs it.
  if (sender != monitored_peer_ || !is_follower() || now_ - interval_ / 8 < last_tick_) return;
  next_tick_ = std::min(next_tick_, std::max(now_, last_tick_ + interval_ / 2));
}

bool HeartbeatMonitor::is_follower() const {
  const Position self = view_.get_self().get_position();
  return monitored_peer_ && monitored_peer_.position < self &&
         self % kProtocol.mean_sync_chain_length != 0 &&
         interval_ == view_.get_self().get_record().timers.probe_interval;
}

void HeartbeatMonitor::refresh_targets() {
  refresh_at_ = kNever;
  // During a join burst, the current predecessor may not know this node yet.
  is_waiting_ = now_ < join_burst_.get_burst_end();
  if (is_waiting_) return;
  crash_detector_.update_links();
  const Member* predecessor = ring_.get_predecessor();
  if (!predecessor) {
    monitored_peer_ = {};
    deadline_ = kNever;
  } else if (predecessor->get_contact() != monitored_peer_ || deadline_ == kNever) {
    monitored_peer_ = predecessor->get_contact();
    interval_ = predecessor->get_record().timers.probe_interval;
    reset_deadline();
  }
  const MembershipView::StateCounts& counts = view_.get_counts();
  if (counts.live_count == counts.alive_count && counts.lost_count == 0) return;
  view_.find_previous(view_.get_self().get_position(), [&](const Member& member) {
    const Status gossiped_status = member.get_record().status;
    // A local-only verdict was not disseminated, so the other nodes still lack one.
    const bool is_local_only =
        gossiped_status.is_live() && !member.is_live() && counts.alive_count > 0;
    if (is_local_only || (member.is_live() && gossiped_status.state == State::kSuspect))
      prober_.start_probe(member.get_contact());
    return member.is_alive();
  });
}

void HeartbeatMonitor::on_peer_heard(const Contact& sender, Duration queue_delay) {
  if (!monitored_peer_ || sender != monitored_peer_) return;
  heartbeat_due_at_ = now_ + interval_ - std::clamp(queue_delay, Duration{}, interval_ / 4);
  // A missed heartbeat only starts a local probe, so a short grace period suffices.
  deadline_ = now_ + interval_ + interval_ / 8 + std::min(health_.get_jitter(), interval_);
}

void HeartbeatMonitor::postpone_deadlines(Duration pause) {
  if (deadline_ == kNever) return;
  heartbeat_due_at_ += pause;
  deadline_ += pause;
}

void HeartbeatMonitor::run_timers() {
  if (get_refresh_time() <= now_) refresh_targets();
  if (deadline_ > now_) return;
  if (now_ >= join_burst_.get_burst_end()) prober_.start_sweep(monitored_peer_, heartbeat_due_at_);
  reset_deadline();
}

}  // namespace rollcall::swim
