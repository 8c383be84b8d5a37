#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <random>

#include "membership/messaging/broadcast_sender.h"

namespace rollcall::agent {

// When a slot table is dropped, any node with a replica can broadcast its EndOfStream, and one is
// enough. Each node waits a random delay, and cancels if it receives the marker first.
class EndOfStreamScheduler {
 public:
  // The maximum delay is this times node_count, so the earliest node sends after about this long.
  static constexpr Duration kDelayPerNode = std::chrono::milliseconds(50);
  // Markers beyond this limit are dropped; other nodes send them.
  static constexpr std::size_t kMaxPending = 16'384;

  EndOfStreamScheduler(BroadcastSender& sender, std::uint64_t seed)
      : sender_(sender), random_(seed) {}

  void schedule_marker(broadcast::EndOfStream marker, std::size_t node_count, Instant now);
  void on_marker_received(const broadcast::EndOfStream& marker);

  [[nodiscard]] Instant get_next_deadline() const { return next_deadline_; }
  void run_timers(Instant now);

 private:
  struct PendingMarker {
    broadcast::EndOfStream marker;
    Instant deadline;
  };

  BroadcastSender& sender_;
  std::minstd_rand random_;
  std::map<broadcast::StreamId, PendingMarker> pending_;
  Instant next_deadline_ = kNever;
};

}  // namespace rollcall::agent
