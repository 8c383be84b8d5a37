#include <algorithm>

#include "membership/swim/engine_impl.h"

namespace rollcall::swim {

Engine::Impl::Impl(Settings settings, PacketCipher cipher, Network& transport, Listener& sink,
                   Instant start)
    : now(start),
      listener(sink),
      network(transport),
      random(settings.entropy[0]),
      view(now, listener, std::move(settings.record_pool), settings.self),
      channel({now, network, counters, view, paths}, std::move(cipher),
              {settings.entropy[1], settings.entropy[2], 0}) {
  view.set_change_callback(
      [this](const Member& before, const Member& after) { on_member_changed(before, after); });
}

Duration Engine::Impl::draw_tick_phase() {
  return Duration(random.draw_below(view.get_self().get_record().timers.probe_interval / 1ns));
}

void Engine::Impl::on_member_changed(const Member& before, const Member& after) {
  const bool replaced =
      before.interned && after.interned && before.get_contact() != after.get_contact();
  if (!before.interned && after.is_alive())
    join_burst.on_member_joined(now, view.get_counts().live_count);
  if (before.is_alive() != after.is_alive() || replaced) {
    ring.update_fingers((after.interned ? after : before).get_position(), after.is_alive());
    background_prober.on_ring_changed();
    heartbeat_monitor.on_ring_changed();
  }
  if (before.is_live() && (!after.is_alive() || replaced)) heartbeat_monitor.schedule_refresh();
  if (before.interned && after.interned &&
      before.get_record().networks != after.get_record().networks) {
    paths.on_networks_changed(after);
    heartbeat_monitor.schedule_refresh();
  }
  prober.on_member_changed(before, after);
  rail_monitor.on_member_changed(before, after);
}

bool Engine::Impl::begin_call(Instant call_time) {
  if (stopped_) return false;
  const Duration lateness = pause_detector_.measure_pause(call_time, get_next_deadline());
  now = call_time;
  if (lateness > 0s) handle_late_wakeup(lateness);
  return true;
}

void Engine::Impl::handle_late_wakeup(Duration lateness) {
  health.increment_score();
  health_recovery_at_ = now + kProtocol.health_recovery_period;
  prober.postpone_deadlines(lateness);
  heartbeat_monitor.postpone_deadlines(lateness);
  isolation.postpone_deadlines(lateness);
  if (lateness > kProtocol.starvation_threshold) {
    diagnostics.raise_diagnostic({Diagnostic::Kind::kStarved});
    merger.restart_verification();
    isolation.cancel_mute_check();
  }
  if (lateness > kProtocol.packet_lifetime) isolation.resume_after_long_pause();
}

Instant Engine::Impl::get_next_deadline() const {
  if (stopped_) return kNever;
  const Instant forwarding_deadline =
      std::min(disseminator.get_next_deadline(), indirect_prober.get_next_deadline());
  if (identity.has_left()) return std::max(forwarding_deadline, now);
  return std::max(
      now, std::min({forwarding_deadline, heartbeat_monitor.get_next_tick(),
                     crash_detector.get_next_deadline(), heartbeat_monitor.get_next_deadline(),
                     prober.get_next_deadline(), merger.get_next_deadline(),
                     anti_entropy.get_next_deadline(), joiner.get_next_deadline()}));
}

void Engine::Impl::run_timers() {
  // Disseminate first, to minimize propagation latency.
  disseminator.run_timers();
  indirect_prober.run_timers();
  if (identity.has_left()) return;
  if (heartbeat_monitor.get_next_tick() <= now) on_tick();
  // In this order, a verdict ends the checks of its subject before they repeat.
  heartbeat_monitor.run_timers();
  for (const Contact& subject : crash_detector.run_timers()) prober.start_probe(subject);
  if (isolation.is_isolated()) prober.cancel_probes();
  if (prober.run_timers()) isolation.enter_isolation();
  merger.run_timers();
  anti_entropy.run_timers();
  joiner.run_timers();
  disseminator.run_timers();
}

void Engine::Impl::on_tick() {
  heartbeat_monitor.on_tick();
  isolation.on_tick();
  rail_monitor.on_tick();
  network_monitor.on_tick();
  standby_links.on_tick();
  background_prober.on_tick();
  view.expire_lingering();
  if (health_recovery_at_ <= now) {
    health_recovery_at_ = now + kProtocol.health_recovery_period;
    health.decrement_score();
  }
  if (next_cleanup_at_ <= now) {
    next_cleanup_at_ = now + kProtocol.cleanup_period;
    channel.remove_expired_stamps();
    diagnostics.remove_expired();
    tombstones.remove_expired();
    paths.remove_expired();
    if (view.is_full()) diagnostics.raise_diagnostic({Diagnostic::Kind::kViewFull});
  }
}

}  // namespace rollcall::swim
