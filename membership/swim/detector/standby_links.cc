#include "membership/swim/detector/standby_links.h"

#include <algorithm>
#include <utility>

namespace rollcall::swim {

void StandbyLinks::on_tick() {
  if (view_.get_self().get_record().networks.empty()) return close_links();
  if (now_ < join_burst_.get_burst_end()) return;
  std::vector<Link> retained;
  for (const Contact& peer : ring_.get_monitored_peers()) {
    const Member& member = *view_.find(peer);
    for (const NetworkRail& network : member.get_record().networks) {
      if (!paths_.is_network_up(member, network.address)) continue;
      const auto found = std::ranges::find_if(
          links_, [&](const Link& link) { return link.leads_to(peer, network.address); });
      // An existing link stays if the path moves there, since a firewall may refuse a new one.
      if (found != links_.end()) {
        retained.push_back(*found);
        links_.erase(found);
      } else if (network.address != paths_.get_address(member)) {
        retained.push_back({.peer = {peer.position, peer.generation, network.address}});
      }
    }
  }
  close_links();
  links_ = std::move(retained);
  for (Link& link : links_) {
    if (link.id != kNoLink ||
        (link.ended_at != kNever && now_ < link.ended_at + kProtocol.reconnect_backoff.maximum))
      continue;
    link.id = network_.open_link(link.peer.address);
    if (link.id == kNoLink) continue;
    channel_.send_on_link(
        link.id, link.peer,
        channel_.make_message_with_self(peer::Ping{peer::PingPurpose::kNetworkCheck}));
  }
}

void StandbyLinks::close_links() {
  for (const Link& link : std::exchange(links_, {}))
    if (link.id != kNoLink) network_.close_link(link.id);
}

void StandbyLinks::on_link_packet(LinkId link, const Contact& sender) {
  const auto found = std::ranges::find(links_, link, &Link::id);
  if (found != links_.end() && found->peer == sender)
    *found = {.peer = found->peer, .id = link, .is_answered = true};
}

void StandbyLinks::on_link_ended(LinkId link) {
  const auto found = std::ranges::find(links_, link, &Link::id);
  if (found != links_.end())
    *found = {.peer = found->peer, .is_outlived = found->is_outlived, .ended_at = now_};
}

void StandbyLinks::on_peer_heard(const Contact& sender, Instant sent_at) {
  for (Link& link : links_) {
    if (link.peer == sender && sent_at > link.ended_at) link.is_outlived = true;
  }
}

bool StandbyLinks::is_firewalled(const Contact& subject, const Address& address) const {
  return std::ranges::any_of(links_, [&](const Link& link) {
    return link.leads_to(subject, address) && (link.is_answered || link.is_outlived);
  });
}

}  // namespace rollcall::swim
