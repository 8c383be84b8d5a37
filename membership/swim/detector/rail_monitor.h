#pragma once

#include <vector>

#include "membership/swim/detector/local_identity.h"

namespace rollcall::swim {

struct RailMonitorDependencies {
  const Instant& now_;
  Network& network_;
  const MembershipView& view_;
  Ring& ring_;
  PacketChannel& channel_;
  LocalIdentity& identity_;
};

// Keeps PSM2 connected to the neighbours and checks each rail separately, so that fallback masks no
// failure. A local rail is down if no neighbour replies on it and some reply on the other.
class RailMonitor : RailMonitorDependencies {
 public:
  explicit RailMonitor(RailMonitorDependencies dependencies)
      : RailMonitorDependencies(dependencies) {}

  void set_endpoint(const Psm2Endpoint& endpoint);
  // Connecting to `sender` is safe now, as it has just replied.
  void on_peer_heard(const Member& sender, Rail rail);
  void on_psm2_heartbeat() { psm2_heartbeat_at_ = now_; }
  void on_ack(Rail rail, peer::PingPurpose purpose);
  void on_member_changed(const Member& before, const Member& after);

  // Called once per probe interval.
  void on_tick();

 private:
  struct RailCheck {
    int unanswered_count = 0;
    Instant answered_at = kDistantPast;
    Instant pinged_at = kDistantPast;
    Instant failing_since;
    std::size_t neighbour_index = 0;
  };

  void check_rail(Rail rail, const std::vector<Contact>& neighbours, Duration period);
  [[nodiscard]] Duration get_psm2_check_period() const;
  void publish_rail_state(Rail rail, RailState state);
  void connect_member(const Member& member);
  void connect_speculatively();

  PerRail<RailCheck> checks_;
  Instant psm2_heartbeat_at_ = kDistantPast;
  bool has_view_changed_ = false;    // since the last tick
  std::vector<Contact> neighbours_;  // those with a PSM2 endpoint
};

}  // namespace rollcall::swim
