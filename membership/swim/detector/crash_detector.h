#pragma once

#include <algorithm>
#include <flat_map>
#include <optional>
#include <vector>

#include "membership/swim/dissemination/packet_channel.h"
#include "membership/swim/state/diagnostics.h"
#include "membership/swim/state/ring.h"

namespace rollcall::swim {

struct CrashDetectorDependencies {
  const Instant& now_;
  Network& network_;
  const MembershipView& view_;
  const Ring& ring_;
  const PathTable& paths_;
  Diagnostics& diagnostics_;
  PacketChannel& channel_;
};

// Detects process exit through idle TCP connections, which the peer's kernel closes. This node
// connects to its monitored peers and accepts connections from its observers.
//
// A proxy can close a link too, so a crash also needs the kernel's refusal on both TCP and UDP.
class CrashDetector : CrashDetectorDependencies {
 public:
  explicit CrashDetector(CrashDetectorDependencies dependencies)
      : CrashDetectorDependencies(dependencies) {}

  // Opens and closes links to match the current monitored peers.
  void update_links();
  // Monitors a joining `member` until its observers can. It sends keepalives from `joined_at` on,
  // so refusals without one prove a crash, even if it exits before the link is answered.
  void watch_new_member(const Contact& member, Instant joined_at);
  void on_link_packet(LinkId link, const Contact& sender);
  void on_peer_heard(const Contact& sender, Instant sent_at);
  void on_indirect_ack(const Contact& subject, Instant request_sent_at);
  // Called when this node lost an address, from which its links may originate.
  void close_links();
  // Returns the monitored peer of `link` if it should be probed.
  Contact on_link_ended(LinkId link, LinkCloseReason end_reason);
  // These return the monitored peer that is now proven crashed, if any.
  Contact on_host_answered(const Address& checked_address, HostCheckResult answer);
  Contact on_udp_refused(const Address& address);

  [[nodiscard]] Instant get_next_deadline() const;
  // Returns the monitored peers that should now be probed.
  std::vector<Contact> run_timers();

  void send_link_ping(const Contact& monitored_peer);
  // Sends this node's record to its observers before the links close.
  void notify_observers();

  // Whether a refused connection to `subject` must be attributed to a firewall.
  [[nodiscard]] bool is_tcp_blocked(const Contact& subject) const;
  // An established link implies that the process of `subject` has not exited.
  [[nodiscard]] bool has_open_link(const Contact& subject) const;
  // Whether the link to `subject` broke without being closed. A firewall, or another host that took
  // over the address, does that to a running agent, and then refuses its ports too.
  [[nodiscard]] bool has_broken_link(const Contact& subject) const;
  [[nodiscard]] const std::vector<Contact>& get_observers() const { return inbound_.values(); }

 private:
  // The evidence since the peer closed its link.
  struct CrashCheck {
    Instant closed_at;
    Instant conclusive_at;  // the earliest time of a verdict
    Instant recheck_at = kNever;
    int check_count = 0;
    bool tcp_refused = false;
    bool udp_refused = false;

    // Returns whether the crash is proven. Otherwise it may postpone the next check.
    bool try_conclude(Instant now);
  };
  struct OutboundLink {
    Contact peer;  // with the address that the link goes to
    LinkId link = kNoLink;
    bool answered = false;  // a packet from the peer arrived on this link
    bool blocked = false;   // a connect failed, and the peer was heard afterwards
    bool broken = false;    // the last answered link ended as kBroken
    int failure_count = 0;
    std::optional<CrashCheck> check;  // reset on connect
    Instant connect_started_at;
    Instant reconnect_at = kDistantPast;
  };
  struct NewMember {
    Contact contact;
    Instant expires_at;
    Instant joined_at;
  };

  // The monitored peers and the new members, each with the address of its path.
  [[nodiscard]] std::vector<Contact> list_link_targets() const;
  void remove_expired_new_members();
  void connect_link(OutboundLink& outbound);
  // Whether `peer` has a running observer between itself and this node.
  [[nodiscard]] bool has_nearer_observer(const Contact& peer) const;
  void check_ports(OutboundLink& outbound);
  // Returns the link to `peer`, or null if `peer` is not monitored.
  auto* find_outbound(this auto& self, const Contact& peer) {
    const auto found = std::ranges::find(self.outbound_, peer, &OutboundLink::peer);
    return found == self.outbound_.end() ? nullptr : &*found;
  }

  std::vector<OutboundLink> outbound_;
  std::vector<NewMember> new_members_;
  std::flat_map<LinkId, Contact> inbound_;  // bounded by the transport
};

}  // namespace rollcall::swim
