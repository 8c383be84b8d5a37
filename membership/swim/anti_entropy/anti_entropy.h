#pragma once

#include <optional>

#include "membership/swim/anti_entropy/record_merger.h"
#include "membership/swim/state/join_burst_detector.h"
#include "membership/swim/state/random.h"

namespace rollcall::swim {

struct AntiEntropyDependencies {
  const Instant& now_;
  Random& random_;
  Counters& counters_;
  JoinBurstDetector& join_burst_;
  const MembershipView& view_;
  Ring& ring_;
  const LocalHealth& health_;
  PacketChannel& channel_;
  RecordMerger& merger_;
};

// When digests differ, pulls the missing records and slots from one peer. It never pushes, so a
// stale view does not affect other nodes.
class AntiEntropy : AntiEntropyDependencies {
 public:
  explicit AntiEntropy(AntiEntropyDependencies dependencies)
      : AntiEntropyDependencies(dependencies) {}

  // Starts after the current pull, as soon as the rate limit allows.
  void schedule_pull(const Contact& peer) { pending_pull_ = Pull{.peer = peer}; }
  // Also pulls dead members, which digests exclude, and their last slot updates.
  void schedule_full_pull(const Contact& peer);
  // A `requester` whose digests differ may hold newer data.
  void schedule_reciprocal_pull(const Contact& requester);
  // Called on joining or rejoining. The next pull includes dead members.
  void expect_first_view();
  [[nodiscard]] bool is_full_pull_unscheduled() const {
    return needs_history_ && !pull_ && !pending_pull_;
  }

  void handle_heartbeat(const peer::Message& message, const peer::Heartbeat& heartbeat);
  void handle_differences(const peer::Message& message, const peer::Differences& differences);
  void handle_page(const peer::Message& message, const peer::Page& page);

  [[nodiscard]] Instant get_next_deadline() const;
  void run_timers();

 private:
  struct Pull {
    Contact peer;
    bool reciprocal = false;
    bool history = false;
    std::optional<peer::BucketSet> buckets;  // set by the Differences reply
    Position from = 0;
    Position until = 0;
    std::uint64_t token = 0;
    Instant deadline;
    int timeout_count = 0;
    int update_count = 0;
  };

  void send_request();
  void send_sync_hints();
  void finish_pull(bool complete);

  std::optional<Pull> pull_;
  std::optional<Pull> pending_pull_;
  bool was_redirected_ = false;
  Instant next_pull_at_ = kDistantPast;
  int empty_pull_count_ = 0;
  int mismatch_count_ = 0;
  bool needs_history_ = false;
  bool awaits_first_view_ = false;  // the ring neighbours are provisional until then
  Contact source_;                  // the peer to pull from during a join burst
  Instant sync_hint_at_ = kNever;
};

}  // namespace rollcall::swim
