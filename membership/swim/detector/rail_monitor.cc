#include "membership/swim/detector/rail_monitor.h"

#include <algorithm>
#include <utility>

#include "membership/swim/state/precedence.h"

namespace rollcall::swim {

void RailMonitor::set_endpoint(const Psm2Endpoint& endpoint) {
  checks_.psm2 = {};
  identity_.update_record([&](NodeRecord& self) {
    if (self.psm2 && !endpoint) self.rails.psm2 = RailState::kDown;
    self.psm2 = endpoint;
  });
  neighbours_.clear();
}

void RailMonitor::connect_member(const Member& member) {
  const NodeRecord& peer = member.get_record();
  // On an adapter, connecting to a port that is not active blocks for seconds.
  const bool is_port_usable =
      peer.port_state == PortState::kActive || peer.port_state == PortState::kNoAdapter;
  if (peer.psm2 && is_port_usable && member.get_record().status.is_live())
    network_.connect_psm2(peer.psm2);
}

void RailMonitor::on_peer_heard(const Member& sender, Rail rail) {
  if (!view_.get_self().get_record().psm2) return;
  if (rail == Rail::kPsm2 || ring_.is_small_cluster() ||
      std::ranges::contains(neighbours_, sender.get_contact())) {
    connect_member(sender);
  }
}

void RailMonitor::on_ack(Rail rail, peer::PingPurpose purpose) {
  if (purpose == peer::PingPurpose::kProbe) return;
  checks_[rail].unanswered_count = 0;
  checks_[rail].answered_at = now_;
  if (rail == Rail::kUdp || view_.get_self().get_record().psm2)
    publish_rail_state(rail, RailState::kUp);
}

void RailMonitor::publish_rail_state(Rail rail, RailState state) {
  if (view_.get_self().get_record().rails[rail] == state) return;
  identity_.update_record([&](NodeRecord& self) {
    self.rails[rail] = state;
    if (rail == Rail::kPsm2) self.off_fabric = false;
  });
}

void RailMonitor::on_member_changed(const Member& before, const Member& after) {
  has_view_changed_ = true;
  const Member& self = view_.get_self();
  if (!self.get_record().psm2 || &after == &self || !before.interned) return;
  if (!before.get_record().psm2 || !before.get_record().status.is_live()) return;
  // This connection may be the only remaining path to a lost member.
  if (after.interned && after.get_record().psm2 == before.get_record().psm2 &&
      !is_final(after.get_record().status)) {
    return;
  }
  network_.forget_psm2(before.get_record().psm2);
  std::erase(neighbours_, before.get_contact());
}

// A new endpoint has no connections, and with UDP down no peer can reply before connecting.
void RailMonitor::connect_speculatively() {
  int remaining_count = kProtocol.speculative_connection_count;
  view_.find_next(view_.get_self().get_position(), [&](const Member& member) {
    if (!member.get_record().status.is_live() || !member.get_record().psm2) return false;
    connect_member(member);
    channel_.send_ping(member.get_contact(), Route::kPsm2);
    return --remaining_count == 0;
  });
}

void RailMonitor::on_tick() {
  const NodeRecord& self = view_.get_self().get_record();
  if (!self.psm2 && self.rails.udp == RailState::kUp) return;
  const Duration psm2_period = get_psm2_check_period();  // before this tick's UDP ping counts
  const auto is_idle = [this](const RailCheck& check, Duration period) {
    return check.unanswered_count == 0 && now_ < check.pinged_at + period;
  };
  if (!std::exchange(has_view_changed_, false) &&
      is_idle(checks_.udp, kProtocol.rail_check_period) && is_idle(checks_.psm2, psm2_period))
    return;
  const bool has_psm2 = bool(self.psm2);
  if (has_psm2 && self.rails.udp == RailState::kDown && view_.get_counts().alive_count == 0)
    connect_speculatively();
  const std::vector<Contact> all_neighbours = ring_.get_neighbours();
  std::vector<Contact> psm2_neighbours;
  for (const Contact& neighbour : all_neighbours) {
    const Member& member = *view_.find(neighbour);
    if (!has_psm2 || !member.get_record().psm2) continue;
    psm2_neighbours.push_back(neighbour);
    if (checks_.udp.unanswered_count > kProtocol.rail_pings_per_tick ||
        member.get_record().rails.udp == RailState::kDown) {
      connect_member(member);  // it cannot reply by UDP first
    } else if (!std::ranges::contains(neighbours_, neighbour)) {
      channel_.send_ping(neighbour, Route::kUdp);
    }
  }
  neighbours_ = std::move(psm2_neighbours);
  check_rail(Rail::kUdp, all_neighbours, kProtocol.rail_check_period);
  check_rail(Rail::kPsm2, neighbours_, psm2_period);
}

// Heartbeats prove both directions, since their sender needs this node's credits. Only a failing
// UDP check needs acks on PSM2.
Duration RailMonitor::get_psm2_check_period() const {
  const NodeRecord& self = view_.get_self().get_record();
  const bool is_proven = self.rails.psm2 == RailState::kUp && checks_.udp.unanswered_count == 0 &&
                         now_ < psm2_heartbeat_at_ + Duration(self.timers.probe_interval) * 3 / 2;
  return kProtocol.rail_check_period * (is_proven ? kProtocol.slow_rail_check_factor : 1);
}

void RailMonitor::check_rail(Rail rail, const std::vector<Contact>& neighbours, Duration period) {
  RailCheck& check = checks_[rail];
  const RailCheck& other_check = checks_[rail == Rail::kUdp ? Rail::kPsm2 : Rail::kUdp];
  const RailState state = view_.get_self().get_record().rails[rail];
  const bool is_failing = check.unanswered_count > 0 && state != RailState::kDown;
  // If neither rail replies, the failure is not attributed to a rail.
  if (neighbours.empty() || other_check.answered_at < now_ - 2 * kProtocol.rail_check_period) {
    check.unanswered_count = std::min(check.unanswered_count, kProtocol.rail_pings_per_tick + 1);
    check.failing_since = now_;
  }
  if (neighbours.empty() || (!is_failing && now_ < check.pinged_at + period)) return;
  const Duration timeout =
      state == RailState::kOff ? kProtocol.rail_startup_timeout : kProtocol.rail_down_timeout;
  if (check.unanswered_count >= kProtocol.pings_until_down &&
      now_ >= check.failing_since + timeout &&
      other_check.answered_at > check.failing_since + timeout / 2) {
    publish_rail_state(rail, RailState::kDown);
    if (rail == Rail::kPsm2 && now_ >= check.failing_since + kProtocol.off_fabric_timeout)
      identity_.update_record([](NodeRecord& self) { self.off_fabric = true; });
  }
  if (check.unanswered_count == 0) check.failing_since = now_;
  check.pinged_at = now_;
  for (int ping_count = check.unanswered_count > 0 ? kProtocol.rail_pings_per_tick : 1;
       ping_count > 0; --ping_count) {
    // This tick's heartbeat wakes the successor anyway, and a second wakeup costs less than a
    // first.
    const bool is_routine =
        rail == Rail::kUdp && check.unanswered_count == 0 && !ring_.get_fingers().empty() &&
        view_.find(ring_.get_fingers().front())->get_record().rails.udp == RailState::kUp;
    const Contact& neighbour = is_routine ? ring_.get_fingers().front()
                                          : neighbours[check.neighbour_index++ % neighbours.size()];
    check.unanswered_count = std::min(check.unanswered_count + 1, kProtocol.pings_until_down);
    // A UDP reply is the precondition for a new PSM2 connection.
    if (!channel_.send_ping(neighbour, to_route(rail), peer::PingPurpose::kRailCheck))
      channel_.send_ping(neighbour, Route::kUdp);
  }
}

}  // namespace rollcall::swim
