#pragma once

#include <vector>

#include "membership/swim/dissemination/packet_channel.h"
#include "membership/swim/state/join_burst_detector.h"
#include "membership/swim/state/ring.h"

namespace rollcall::swim {

struct StandbyLinksDependencies {
  const Instant& now_;
  Network& network_;
  const JoinBurstDetector& join_burst_;
  const MembershipView& view_;
  const Ring& ring_;
  const PathTable& paths_;
  PacketChannel& channel_;
};

// Keeps an idle link to each monitored peer on the networks that CrashDetector's link does not
// use. While the network of that link is lost, only these tell a process exit from a firewall.
class StandbyLinks : StandbyLinksDependencies {
 public:
  explicit StandbyLinks(StandbyLinksDependencies dependencies)
      : StandbyLinksDependencies(dependencies) {}

  // Opens and closes links to match the current monitored peers and networks.
  void on_tick();
  // Called when this node lost an address, from which its links may originate.
  void close_links();
  void on_link_packet(LinkId link, const Contact& sender);
  void on_link_ended(LinkId link);
  void on_peer_heard(const Contact& sender, Instant sent_at);

  // Whether a connection to `subject` that was refused at `address` was refused by a firewall: the
  // link there is open, or the peer outlived it.
  [[nodiscard]] bool is_firewalled(const Contact& subject, const Address& address) const;

 private:
  struct Link {
    Contact peer;  // with the address that the link goes to
    LinkId id = kNoLink;
    bool is_answered = false;
    bool is_outlived = false;  // the peer sent a packet after `ended_at`
    Instant ended_at = kNever;

    [[nodiscard]] bool leads_to(const Contact& contact, const Address& address) const {
      return peer == contact && peer.address == address;
    }
  };

  std::vector<Link> links_;  // at most one per monitored peer and network
};

}  // namespace rollcall::swim
