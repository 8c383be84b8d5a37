#pragma once

#include <vector>

#include "membership/swim/dissemination/packet_channel.h"

namespace rollcall::swim {

// The intermediary of an indirect probe. It pings a member for a requester and also reports a
// timeout (Lifeguard's nack), which shows the requester that it is not isolated itself.
class IndirectProber {
 public:
  IndirectProber(const Instant& now, const MembershipView& view, const PathTable& paths,
                 PacketChannel& channel)
      : now_(now), view_(view), paths_(paths), channel_(channel) {}

  void handle_ping_request(const peer::Message& message, const peer::PingRequest& request);
  void on_peer_heard(const Contact& sender);
  void on_host_accepted(const Address& checked_address);

  [[nodiscard]] Instant get_next_deadline() const { return next_deadline_; }
  void run_timers();

 private:
  struct PendingIndirectProbe {
    Contact requester;
    Contact subject;
    std::uint64_t token;
    Instant deadline;
    peer::PingReport report;
  };

  void send_report(const PendingIndirectProbe& pending);

  const Instant& now_;
  const MembershipView& view_;
  const PathTable& paths_;
  PacketChannel& channel_;
  std::vector<PendingIndirectProbe> pending_;
  Instant next_deadline_ = kNever;
};

}  // namespace rollcall::swim
