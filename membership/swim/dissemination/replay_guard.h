#pragma once

#include <boost/container/small_vector.hpp>
#include <boost/unordered/unordered_flat_map.hpp>

#include "codec/peer/message.h"
#include "membership/swim/protocol_config.h"

namespace rollcall::swim {

// Maintains the cluster clock and the timestamps already received from each sender.
class ReplayGuard {
 public:
  explicit ReplayGuard(Instant start) : epoch_(start) {}

  [[nodiscard]] Duration get_cluster_time(Instant now) const { return now - epoch_; }
  // Returns a strictly increasing stamp for an outgoing packet.
  Duration make_stamp(Instant now) {
    return last_stamp_ = std::max(last_stamp_ + 1ns, get_cluster_time(now));
  }
  // Advances the clock to an authenticated `stamp`.
  void advance_clock(Duration stamp, Instant now) { epoch_ = std::min(epoch_, now - stamp); }
  // Returns true once for each unexpired `stamp` of `sender`.
  bool accept_stamp(const peer::Contact& sender, Duration stamp, Instant now);
  void remove_expired(Instant now);

 private:
  Instant epoch_;
  Duration last_stamp_{};
  boost::unordered_flat_map<std::uint64_t, boost::container::small_vector<Duration, 2>>
      seen_stamps_;
};

}  // namespace rollcall::swim
