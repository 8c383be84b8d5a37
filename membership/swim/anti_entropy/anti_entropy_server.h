#pragma once

#include <boost/circular_buffer.hpp>

#include "membership/swim/dissemination/packet_channel.h"
#include "membership/swim/dissemination/token_bucket.h"
#include "membership/swim/state/random.h"

namespace rollcall::swim {

// Summarises the view's entry for `member`, salted with the Fetch's `token`.
peer::Summary make_summary(const MembershipView& view, const Member& member, std::uint64_t token);

// The serving side of anti-entropy.
class AntiEntropyServer {
 public:
  AntiEntropyServer(const Instant& now, Random& random, const MembershipView& view,
                    PacketChannel& channel)
      : now_(now), random_(random), view_(view), channel_(channel) {}

  // Returns whether the views differ.
  bool handle_compare(const peer::Message& message, const peer::Compare& compare);
  // Sends the data that the requester lacks, in a bounded number of pages.
  void handle_fetch(const peer::Message& message, const peer::Fetch& fetch);

 private:
  struct ServedRequest {
    std::uint64_t token;
    Duration served_at;  // cluster time
  };

  bool is_duplicate_request(const peer::Message& message);
  bool try_redirect(const peer::Message& message, const peer::Fetch& fetch);

  const Instant& now_;
  Random& random_;
  const MembershipView& view_;
  PacketChannel& channel_;

  TokenBucket fetch_limiter_{kProtocol.fetch_rate};
  boost::circular_buffer_space_optimized<ServedRequest> recent_requests_{512};
};

}  // namespace rollcall::swim
