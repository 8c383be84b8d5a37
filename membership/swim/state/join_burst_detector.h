#pragma once

#include <algorithm>

#include "membership/swim/protocol_config.h"

namespace rollcall::swim {

// Detects a burst of joins. Neighbours then change constantly, and each new one costs an ARP
// broadcast or a connection, so non-urgent work is deferred until the burst ends.
class JoinBurstDetector {
 public:
  void on_member_joined(Instant now, std::size_t member_count) {
    const Duration window = std::min(std::int64_t(member_count) * kProtocol.burst_window_per_member,
                                     kProtocol.max_burst_window);
    if (now > window_end_) {
      window_end_ = now + window;
      join_count_ = 0;
    }
    if (member_count > kProtocol.min_burst_view_size && ++join_count_ >= member_count / 16)
      extend_burst(now + window);
  }

  // Called when the view is known to be incomplete and should be complete by `until`.
  void extend_burst(Instant until) { burst_end_ = std::max(burst_end_, until); }
  // Called when the full view has been received.
  void on_view_complete(std::size_t member_count) {
    if (member_count <= kProtocol.min_burst_view_size) burst_end_ = kDistantPast;
  }

  [[nodiscard]] Instant get_burst_end() const { return burst_end_; }

 private:
  Instant window_end_ = kDistantPast;
  std::size_t join_count_ = 0;
  Instant burst_end_ = kDistantPast;
};

}  // namespace rollcall::swim
