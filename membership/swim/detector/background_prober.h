#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "membership/swim/detector/prober.h"
#include "membership/swim/state/diagnostics.h"
#include "membership/swim/state/join_burst_detector.h"

namespace rollcall::swim {

struct BackgroundProberDependencies {
  const Instant& now_;
  const JoinBurstDetector& join_burst_;
  const MembershipView& view_;
  Ring& ring_;
  Diagnostics& diagnostics_;
  PacketChannel& channel_;
  Prober& prober_;
};

// SWIM's round-robin probing, as a fallback for ring monitoring. It detects blocked paths and
// refreshes the neighbours' ARP entries, without which dissemination is many times slower.
class BackgroundProber : BackgroundProberDependencies {
 public:
  explicit BackgroundProber(BackgroundProberDependencies dependencies)
      : BackgroundProberDependencies(dependencies) {}

  // Called when the member at `position` acked only an indirect probe.
  void on_indirect_ack(Position position);
  void on_ack(const Member& sender);
  void on_ring_changed() { changed_at_ = now_; }

  // Pings each finger again, so that dissemination does not use a path that has failed.
  void on_paths_invalidated() {
    warm_fingers_.clear();
    changed_at_ = std::min(changed_at_, now_);
  }

  // Called once per probe interval.
  void on_tick();

 private:
  void warm_next_finger();
  void probe_next();
  void retry_indirect_only();

  std::vector<Contact> warm_fingers_;
  Instant changed_at_ = kNever;
  Instant probe_at_ = kDistantPast;
  Position cursor_ = 0;
  std::size_t finger_index_ = 0;
  std::map<Position, int> indirect_only_;  // ticks since the indirect ack
};

}  // namespace rollcall::swim
