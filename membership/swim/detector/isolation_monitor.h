#pragma once

#include <optional>
#include <vector>

#include "membership/swim/detector/prober.h"
#include "membership/swim/state/random.h"

namespace rollcall::swim {

struct IsolationMonitorDependencies {
  const Instant& now_;
  Random& random_;
  Listener& listener_;
  MembershipView& view_;
  Ring& ring_;
  PacketChannel& channel_;
  Prober& prober_;
};

// Handles periods in which the local view is unreliable: this node is isolated, or was paused for
// long. Its verdicts then stay local, and it confirms records before disseminating them.
class IsolationMonitor : IsolationMonitorDependencies {
 public:
  explicit IsolationMonitor(IsolationMonitorDependencies dependencies)
      : IsolationMonitorDependencies(dependencies) {}

  [[nodiscard]] bool is_isolated() const { return isolated_; }
  void enter_isolation();
  // Only an ack ends isolation: other packets may still arrive at a node that cannot send. Returns
  // whether to pull the full view from `sender`.
  bool on_peer_heard(const Contact& sender, bool is_ack);
  // `reporter` considers this node suspect or failed. Without an ack to follow, this node is mute.
  void on_reported_down(const Contact& reporter);
  void cancel_mute_check() { mute_check_.reset(); }
  void ping_neighbours();
  void postpone_deadlines(Duration pause) { since_ = std::min(since_ + pause, now_); }
  // Members may have failed, and their tombstones expired, during the pause.
  void resume_after_long_pause();

  // Called once per probe interval.
  void on_tick();

 private:
  struct MuteCheck {
    Contact reporter;
    Instant started_at;
    int ping_count = 0;
  };

  void advance_mute_check();
  void fail_overdue_members();
  void ping_random_member(const auto& predicate);

  bool isolated_ = false;
  bool needs_pull_ = false;
  Instant since_;
  std::vector<Contact> neighbours_;  // at the start of the isolation
  std::optional<MuteCheck> mute_check_;
  TokenBucket contact_ping_limiter_{kProtocol.contact_ping_rate};
};

}  // namespace rollcall::swim
