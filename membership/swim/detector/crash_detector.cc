#include "membership/swim/detector/crash_detector.h"

namespace rollcall::swim {

using enum Diagnostic::Kind;

void CrashDetector::watch_new_member(const Contact& member, Instant joined_at) {
  remove_expired_new_members();
  // update_links() closes no link during a join burst, so `outbound_` needs a limit too.
  if (new_members_.size() >= kProtocol.max_new_member_links ||
      outbound_.size() >= 2 * kProtocol.max_new_member_links || find_outbound(member))
    return;
  new_members_.push_back({member, now_ + kProtocol.new_member_link_time, joined_at});
  connect_link(outbound_.emplace_back(member));
}

void CrashDetector::remove_expired_new_members() {
  std::erase_if(new_members_,
                [this](const NewMember& member) { return member.expires_at <= now_; });
}

std::vector<Contact> CrashDetector::list_link_targets() const {
  std::vector<Contact> targets = ring_.get_monitored_peers();
  for (const auto& [contact, expires_at, joined_at] : new_members_) {
    const Member* member = view_.find(contact);
    if (member && member->is_live() && !std::ranges::contains(targets, contact))
      targets.push_back(contact);
  }
  for (Contact& target : targets) target.address = paths_.get_address(*view_.find(target));
  return targets;
}

void CrashDetector::update_links() {
  remove_expired_new_members();
  const std::vector<Contact> monitored_peers = list_link_targets();
  std::erase_if(outbound_, [&](const OutboundLink& outbound) {
    const auto peer = std::ranges::find(monitored_peers, outbound.peer);
    if (peer != monitored_peers.end() && peer->address == outbound.peer.address) return false;
    if (outbound.link != kNoLink) network_.close_link(outbound.link);
    return true;
  });
  for (const Contact& peer : monitored_peers) {
    OutboundLink& outbound =
        find_outbound(peer) ? *find_outbound(peer) : outbound_.emplace_back(peer);
    if (outbound.link != kNoLink && !outbound.answered &&
        now_ > outbound.connect_started_at + kProtocol.connect_timeout) {
      network_.close_link(std::exchange(outbound.link, kNoLink));
      const Member& member = *view_.find(peer);
      if (member.is_alive()) diagnostics_.raise_diagnostic(make_diagnostic(kTcpBlocked, member));
    }
    if (outbound.link == kNoLink && outbound.reconnect_at <= now_) connect_link(outbound);
  }
}

void CrashDetector::close_links() {
  for (const OutboundLink& outbound : std::exchange(outbound_, {}))
    if (outbound.link != kNoLink) network_.close_link(outbound.link);
}

void CrashDetector::connect_link(OutboundLink& outbound) {
  if (!channel_.has_carrier()) return;
  if (outbound.blocked && outbound.failure_count > 1)
    diagnostics_.raise_diagnostic(make_diagnostic(kTcpBlocked, *view_.find(outbound.peer)));
  outbound.link = network_.open_link(outbound.peer.address);
  if (outbound.link == kNoLink) {
    outbound.reconnect_at = now_ + kProtocol.reconnect_backoff.initial;
    return diagnostics_.raise_diagnostic({kNoSockets});
  }
  outbound.answered = false;
  outbound.check.reset();
  outbound.connect_started_at = now_;
  send_link_ping(outbound.peer);
}

void CrashDetector::send_link_ping(const Contact& monitored_peer) {
  auto* outbound = find_outbound(monitored_peer);
  if (!outbound || outbound->link == kNoLink) return;
  channel_.send_on_link(outbound->link, outbound->peer,
                        channel_.make_message_with_self(peer::Ping{}));
}

void CrashDetector::on_link_packet(LinkId link, const Contact& sender) {
  const auto outbound = std::ranges::find(outbound_, link, &OutboundLink::link);
  if (outbound == outbound_.end()) {
    if (!inbound_.try_emplace(link, sender).second) return;
    // An observer has one link. The FIN of its previous one is lost if an address changed.
    std::erase_if(inbound_, [&](const auto& entry) {
      if (entry.first >= link || entry.second != sender) return false;
      network_.close_link(entry.first);
      return true;
    });
  } else if (outbound->peer == sender && view_.find(sender)) {
    *outbound = {.peer = outbound->peer, .link = link, .answered = true};
    diagnostics_.clear_diagnostic(make_diagnostic(kTcpBlocked, *view_.find(sender)));
  }
}

void CrashDetector::on_peer_heard(const Contact& sender, Instant sent_at) {
  auto* outbound = find_outbound(sender);
  if (!outbound) return;
  if (outbound->failure_count > 0) outbound->blocked = true;
  if (outbound->check && sent_at > outbound->check->closed_at) outbound->check.reset();
}

void CrashDetector::on_indirect_ack(const Contact& subject, Instant request_sent_at) {
  auto* outbound = find_outbound(subject);
  if (outbound && outbound->check && request_sent_at > outbound->check->closed_at)
    outbound->check.reset();
}

Contact CrashDetector::on_link_ended(LinkId link, LinkCloseReason end_reason) {
  inbound_.erase(link);
  const auto outbound = std::ranges::find(outbound_, link, &OutboundLink::link);
  if (outbound == outbound_.end()) return {};
  outbound->link = kNoLink;
  outbound->reconnect_at = now_ + kProtocol.reconnect_backoff.get_delay(outbound->failure_count);
  const bool was_answered = std::exchange(outbound->answered, false);
  const bool is_first_failure = !was_answered && outbound->failure_count++ == 0;
  if (was_answered && end_reason == LinkCloseReason::kBroken) outbound->broken = true;
  // A firewall can refuse a link that is not yet answered, but cannot close it.
  const bool needs_silence = !was_answered && end_reason == LinkCloseReason::kBroken;
  const auto is_peer = [&](const NewMember& member) {
    return member.contact == outbound->peer && member.contact.address == outbound->peer.address &&
           (!needs_silence || now_ < member.joined_at + kProtocol.join_keepalive_time);
  };
  if (!outbound->broken &&
      (was_answered || (is_first_failure && std::ranges::any_of(new_members_, is_peer)))) {
    outbound->check =
        CrashCheck{.closed_at = now_,
                   .conclusive_at = needs_silence ? now_ + kProtocol.join_keepalive_timeout : now_};
    if (has_nearer_observer(outbound->peer)) {
      outbound->check->recheck_at = now_ + kProtocol.second_observer_delay;
      return {};
    }
    check_ports(*outbound);
  }
  return outbound->blocked ? Contact{} : outbound->peer;
}

bool CrashDetector::has_nearer_observer(const Contact& peer) const {
  const std::vector<Contact> peers = ring_.get_monitored_peers();
  return peers.size() == 2 && peers[1] == peer && has_open_link(peers[0]) &&
         view_.find(peers[0])->is_alive();
}

void CrashDetector::check_ports(OutboundLink& outbound) {
  CrashCheck& check = *outbound.check;
  check.recheck_at = kNever;
  // A probe starts with the first check and sends its datagram: ICMP errors are rate-limited.
  if (++check.check_count > 1 && !check.udp_refused)
    channel_.send_ping(outbound.peer, Route::kUrgent);
  channel_.check_host(outbound.peer.address);
}

bool CrashDetector::CrashCheck::try_conclude(Instant now) {
  if (!tcp_refused || !udp_refused) return false;
  if (now < conclusive_at) recheck_at = conclusive_at;
  return now >= conclusive_at;
}

Contact CrashDetector::on_host_answered(const Address& checked_address, HostCheckResult answer) {
  for (OutboundLink& outbound : outbound_) {
    if (!outbound.check || outbound.peer.address != checked_address) continue;
    CrashCheck& check = *outbound.check;
    if (check.check_count == 0) continue;  // the answer is for a check from before the close
    check.tcp_refused = answer == HostCheckResult::kRefused;
    check.recheck_at = now_ + check.check_count * kProtocol.recheck_step;
    if (check.try_conclude(now_)) return outbound.peer;
  }
  return {};
}

Contact CrashDetector::on_udp_refused(const Address& address) {
  for (OutboundLink& outbound : outbound_) {
    if (!outbound.check || outbound.peer.address != address) continue;
    outbound.check->udp_refused = true;
    if (outbound.check->try_conclude(now_)) return outbound.peer;
  }
  return {};
}

Instant CrashDetector::get_next_deadline() const {
  Instant deadline = kNever;
  for (const OutboundLink& outbound : outbound_)
    if (outbound.check) deadline = std::min(deadline, outbound.check->recheck_at);
  return deadline;
}

std::vector<Contact> CrashDetector::run_timers() {
  std::vector<Contact> subjects;
  for (OutboundLink& outbound : outbound_) {
    if (!outbound.check || outbound.check->recheck_at > now_) continue;
    if (outbound.check->check_count == 0 && !outbound.blocked) subjects.push_back(outbound.peer);
    check_ports(outbound);
  }
  return subjects;
}

void CrashDetector::notify_observers() {
  const auto message = channel_.make_message_with_self(peer::Gossip{}, {.retransmit = true});
  for (const auto& [link, observer] : inbound_) channel_.send_on_link(link, observer, message);
}

bool CrashDetector::is_tcp_blocked(const Contact& subject) const {
  auto* outbound = find_outbound(subject);
  if (outbound) return outbound->blocked;
  return std::ranges::any_of(outbound_, &OutboundLink::blocked);
}

bool CrashDetector::has_open_link(const Contact& subject) const {
  auto* outbound = find_outbound(subject);
  return outbound && outbound->answered;
}

bool CrashDetector::has_broken_link(const Contact& subject) const {
  auto* outbound = find_outbound(subject);
  return outbound && outbound->broken;
}

}  // namespace rollcall::swim
