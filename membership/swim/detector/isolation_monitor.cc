#include "membership/swim/detector/isolation_monitor.h"

#include "membership/swim/state/precedence.h"

namespace rollcall::swim {

void IsolationMonitor::enter_isolation() {
  if (std::exchange(isolated_, true)) return;
  since_ = now_;
  neighbours_ = ring_.get_neighbours();
  mute_check_.reset();
  prober_.cancel_probes();
  listener_.on_isolation_changed(true);
  for (const Contact& member : view_.select_members(&Member::is_live))
    view_.set_local_status(member.position, {State::kSuspect, Reason::kUnreachable});
}

bool IsolationMonitor::on_peer_heard(const Contact& sender, bool is_ack) {
  if (!isolated_ && !needs_pull_) return false;
  since_ = now_;
  if (isolated_ && !is_ack) {
    if (contact_ping_limiter_.try_acquire(now_)) channel_.send_ping(sender, Route::kUrgent);
    return false;
  }
  needs_pull_ = false;
  if (std::exchange(isolated_, false)) listener_.on_isolation_changed(false);
  return true;
}

void IsolationMonitor::on_reported_down(const Contact& reporter) {
  if (isolated_) return;
  if (!mute_check_) mute_check_ = MuteCheck{.started_at = now_};
  mute_check_->reporter = reporter;
}

void IsolationMonitor::advance_mute_check() {
  MuteCheck& check = *mute_check_;
  const bool has_enough_pings = check.ping_count >= kProtocol.pings_until_mute;
  if (has_enough_pings && now_ > check.started_at + kProtocol.max_round_trip)
    return enter_isolation();
  const std::vector<Contact> neighbours = ring_.get_neighbours();
  for (int i = 0; i < (has_enough_pings ? 2 : kProtocol.mute_pings_per_tick); ++i) {
    // The reporter is running, but its path alone may be blocked.
    const bool to_reporter = ++check.ping_count % 2 == 0 || neighbours.empty();
    channel_.send_ping(
        to_reporter ? check.reporter : neighbours[random_.draw_below(neighbours.size())],
        Route::kUrgent);
  }
}

void IsolationMonitor::ping_neighbours() {
  for (const Contact& neighbour : neighbours_) channel_.send_ping(neighbour, Route::kUrgent);
}

void IsolationMonitor::resume_after_long_pause() {
  for (const Contact& member : view_.select_members(&Member::is_live))
    view_.set_local_status(member.position, view_.find(member)->local_status);
  needs_pull_ = true;
  since_ = now_;
}

void IsolationMonitor::ping_random_member(const auto& predicate) {
  if (const Member* member = view_.find_next(random_(), predicate))
    channel_.send_ping(member->get_contact(), Route::kUrgent);
}

void IsolationMonitor::on_tick() {
  if (mute_check_) advance_mute_check();
  const MembershipView::StateCounts& counts = view_.get_counts();
  if (isolated_) {
    if (counts.live_count + counts.lost_count == 0) {
      isolated_ = false;
      return listener_.on_isolation_changed(false);
    }
    fail_overdue_members();
    if (!neighbours_.empty())
      channel_.send_ping(neighbours_[random_.draw_below(neighbours_.size())], Route::kUrgent);
    return ping_random_member(
        [](const Member& member) { return !is_final(member.get_effective_status()); });
  }
  const Duration interval = view_.get_self().get_record().timers.probe_interval;
  if (counts.lost_count > 0 &&
      Duration(random_.draw_below((counts.live_count + 1) * kProtocol.lost_ping_period.count())) <
          interval * std::min(counts.lost_count, counts.live_count + 1)) {
    ping_random_member([](const Member& member) { return is_lost(member.get_effective_status()); });
  }
  if (counts.unconfirmed_count == 0 || now_ < since_ + kProtocol.pull_grace_period) return;
  std::size_t probed_count = 0;
  view_.find_next(random_(), [&](const Member& member) {
    if (member.confirmed || !member.is_live()) return false;
    prober_.start_probe(member.get_contact());
    return ++probed_count ==
           std::min(kProtocol.confirmation_probes_per_tick, counts.unconfirmed_count);
  });
}

void IsolationMonitor::fail_overdue_members() {
  if (view_.get_counts().live_count == 0) return;
  const auto is_overdue = [this](const Member& member) {
    const Timers& timers = member.get_record().timers;
    return member.is_live() && now_ >= since_ + std::max(timers.fail_after, timers.stall_after);
  };
  // A majority that kept running is not told. Of two nodes, either may be the one that was cut off.
  const bool is_pair = view_.get_counts().live_count + view_.get_counts().lost_count == 1;
  for (const Contact& member : view_.select_members(is_overdue))
    view_.set_local_status(member.position, {State::kFailed, Reason::kUnreachable}, is_pair);
}

}  // namespace rollcall::swim
