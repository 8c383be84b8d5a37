#include "codec/base/overloaded.h"
#include "membership/swim/engine_impl.h"
#include "membership/swim/state/precedence.h"

namespace rollcall::swim {
namespace {

std::optional<Diagnostic::Kind> to_diagnostic_kind(RejectReason reject_reason) {
  switch (reject_reason) {
    case RejectReason::kVersionMismatch: return Diagnostic::Kind::kOtherVersion;
    case RejectReason::kKeyMismatch: return Diagnostic::Kind::kOtherKey;
    case RejectReason::kClusterMismatch: return Diagnostic::Kind::kOtherCluster;
    default: return std::nullopt;
  }
}

bool is_network_check(const peer::Message& message) {
  const auto* ping = std::get_if<peer::Ping>(&message.body);
  const auto* ack = std::get_if<peer::Ack>(&message.body);
  if (!ping && !ack) return false;
  const peer::PingPurpose purpose = ping ? ping->purpose : ack->purpose;
  return purpose == peer::PingPurpose::kNetworkCheck ||
         purpose == peer::PingPurpose::kOperatorNetworkCheck;
}

void count_ack(RailCounters& counters, Duration round_trip) {
  counters.acks_received = std::min(counters.acks_received + 1, counters.pings_sent);
  counters.round_trip = counters.round_trip == Duration{}
                            ? round_trip
                            : (7 * counters.round_trip + std::min<Duration>(round_trip, 1s)) / 8;
}

}  // namespace

bool Engine::Impl::receive_packet(ByteView packet, const PacketOrigin& origin) {
  const Duration previous_cluster_time = channel.get_cluster_time(now);
  const PacketChannel::OpenResult opened = channel.open_packet(packet, origin.source);
  bool is_from_member = false;
  if (opened.reject_reason) {
    handle_rejected_packet(opened, packet, origin);
  } else {
    // The monotonic clock stops while a host is suspended, so only the cluster's shows that pause.
    if (channel.get_cluster_time(now) - previous_cluster_time > kProtocol.packet_lifetime &&
        is_refutable(opened.message->header.reported_status.status))
      isolation.resume_after_long_pause();
    is_from_member = handle_message(*opened.message, origin);
  }
  channel.close_packet();
  return is_from_member;
}

bool Engine::Impl::handle_message(const peer::Message& message, const PacketOrigin& origin) {
  const peer::Header& header = message.header;
  if (origin.link == kNoLink) ++counters.rails[origin.rail].packets_received;
  if (message.has_body<peer::Hello>()) {
    if (origin.link == kNoLink) joiner.handle_hello(message);
    return false;
  }
  if (const auto* welcome = std::get_if<peer::Welcome>(&message.body)) {
    joiner.handle_welcome(message, *welcome);
    return false;
  }
  if (header.sender.position == view.get_self().get_position()) {
    handle_name_conflict(message);
    return false;
  }
  if (identity.has_name_conflict()) return false;

  identity.handle_reported_status(view.get_self().get_contact(), header.reported_status);
  const Member* existing = view.find(header.sender);
  const Status previous_status =
      existing ? existing->get_effective_status() : Status{State::kMissing};
  if (is_fresh(header) && message.has_body<peer::Ack>() && origin.rail == Rail::kUdp)
    prober.on_ack(header.sender, from_time_token(message.token));
  update_isolation(message, origin);
  // AntiEntropy merges pages. A PingRequest carries the unverified record of its subject.
  if (!message.has_body<peer::Page>() && !message.has_body<peer::PingRequest>())
    is_fresh(header) ? merge_gossip(message) : merger.merge_stale(message);
  if (identity.has_name_conflict()) return false;
  if (origin.link != kNoLink) {
    is_network_check(message) ? standby_links.on_link_packet(origin.link, header.sender)
                              : crash_detector.on_link_packet(origin.link, header.sender);
  }
  if (is_fresh(header)) {
    update_paths(message, origin);
    on_peer_heard(header, origin);
  }
  if (message.has_body<peer::Ack>()) {
    if (previous_status.state == State::kMissing || anti_entropy.is_full_pull_unscheduled()) {
      anti_entropy.schedule_pull(header.sender);
    } else if (is_lost(previous_status) && view.get_counts().lost_count > 0) {
      // The sender may be across a healed partition and hold records of other lost members.
      anti_entropy.schedule_full_pull(header.sender);
    }
  }
  handle_body(message, origin);
  return true;
}

void Engine::Impl::update_isolation(const peer::Message& message, const PacketOrigin& origin) {
  const peer::Header& header = message.header;
  // A packet queued before carrier loss does not prove connectivity.
  if (!is_fresh(header) || !channel.is_rail_usable(origin.rail)) return;
  const bool is_ack = message.has_body<peer::Ack>();
  if (is_ack)
    isolation.cancel_mute_check();
  else if (is_refutable(header.reported_status.status))
    isolation.on_reported_down(header.sender);
  if (isolation.on_peer_heard(header.sender, is_ack))
    anti_entropy.schedule_full_pull(header.sender);
}

void Engine::Impl::handle_body(const peer::Message& message, const PacketOrigin& origin) {
  const peer::Header& header = message.header;
  std::visit(
      Overloaded{
          [&](const peer::Ping& ping) { handle_ping(message, ping, origin); },
          [&](const peer::Ack& ack) { handle_ack(message, ack, origin); },
          [&](const peer::PingRequest& request) {
            indirect_prober.handle_ping_request(message, request);
          },
          [&](const peer::PingReport& report) { handle_ping_report(message, report); },
          [&](const peer::Heartbeat& heartbeat) {
            if (!heartbeat.sync_hint) heartbeat_monitor.on_heartbeat(header.sender);
            if (origin.rail == Rail::kPsm2) rail_monitor.on_psm2_heartbeat();
            anti_entropy.handle_heartbeat(message, heartbeat);
            reconcile_with_sender(header);
          },
          [&](const peer::Gossip&) { reconcile_with_sender(header); },
          [&](const peer::Compare& compare) {
            if (anti_entropy_server.handle_compare(message, compare) && !compare.reciprocal)
              anti_entropy.schedule_reciprocal_pull(header.sender);
          },
          [&](const peer::Fetch& fetch) { anti_entropy_server.handle_fetch(message, fetch); },
          [&](const peer::Differences& differences) {
            anti_entropy.handle_differences(message, differences);
          },
          [&](const peer::Page& page) { anti_entropy.handle_page(message, page); },
          [&](const peer::Unicast& unicast) {
            if (view.find(header.sender))
              listener.on_unicast(header.sender.position, unicast.payload);
          },
          [](const peer::Hello&) {},
          [](const peer::Welcome&) {},
      },
      message.body);
}

void Engine::Impl::handle_rejected_packet(const PacketChannel::OpenResult& opened, ByteView packet,
                                          const PacketOrigin& origin) {
  if (const auto kind = to_diagnostic_kind(*opened.reject_reason); kind && origin.source) {
    diagnostics.raise_diagnostic({*kind, *origin.source});
    // Never reply to a label, or two clusters would exchange labels indefinitely.
    if (packet.size() > PacketCipher::kPrefixBytes && label_limiter_.try_acquire(now))
      channel.send_label(*origin.source);
  } else if (opened.reject_reason == RejectReason::kMisaddressed &&
             opened.message->header.target == view.get_self().get_position() &&
             !identity.has_left()) {
    joiner.send_reverse_hello(channel.get_reply_contact().address);
  }
}

void Engine::Impl::handle_name_conflict(const peer::Message& message) {
  const Contact& conflicting_node = message.header.sender;
  if (message.has_body<peer::Ping>() && !identity.has_left()) {
    channel.send_message(conflicting_node, {.token = message.token, .body = peer::Ack{}},
                         Route::kUdp);
  } else if (message.has_body<peer::Ack>() && identity.should_yield_to(conflicting_node)) {
    stopped_ = true;
    listener.on_name_conflict(conflicting_node.address);
  }
}

void Engine::Impl::merge_gossip(const peer::Message& message) {
  // A joining node asks its seed to disseminate the join. Batch these: there may be thousands.
  const bool is_join = message.records.size() == 1 && !message.records[0].relay.retransmit &&
                       message.records[0].relay.span == peer::kFullRingSpan;
  if (!is_join) {
    merger.merge_message(message, RecordSource::kGossip);
    return;
  }
  peer::Message unrelayed = message;
  unrelayed.records[0].relay = {};
  const Topic join_topic{.member = unrelayed.records[0].position};
  const Member* existing = view.find(join_topic.member);
  const bool replaces_live_instance =
      existing && existing->is_live() &&
      existing->get_record().generation < unrelayed.records[0].record->generation;
  merger.merge_message(unrelayed, RecordSource::kGossip);
  joiner.handle_join(channel.get_reply_contact(), now - get_packet_age(message.header));
  replaces_live_instance ? disseminator.disseminate_urgent(join_topic)
                         : disseminator.disseminate_bulk(join_topic);
}

void Engine::Impl::on_peer_heard(const peer::Header& header, const PacketOrigin& origin) {
  const Contact& sender = header.sender;
  const Duration age = get_packet_age(header);
  crash_detector.on_peer_heard(sender, now - age);
  standby_links.on_peer_heard(sender, now - age);
  prober.on_peer_heard(sender);
  heartbeat_monitor.on_peer_heard(sender, origin.rail == Rail::kPsm2 ? age : Duration{});
  merger.on_peer_heard(sender);
  const Member* member = view.find(sender);
  if (member && !member->confirmed && channel.is_rail_usable(origin.rail) &&
      !isolation.is_isolated())
    view.confirm_member(sender.position);
  indirect_prober.on_peer_heard(sender);
  if (member) rail_monitor.on_peer_heard(*member, origin.rail);
}

const NetworkRail* Engine::Impl::find_arrival_network(const Member& sender,
                                                      const PacketOrigin& origin) const {
  const NodeRecord& self = view.get_self().get_record();
  if (self.networks.empty() || !origin.source) return nullptr;
  const Address* address = sender.get_record().find_by_ip(*origin.source);
  return address ? match_network(self, sender.get_record(), *address) : nullptr;
}

void Engine::Impl::update_paths(const peer::Message& message, const PacketOrigin& origin) {
  const Member* member = view.find(message.header.sender);
  if (!member || origin.link != kNoLink) return;
  if (const NetworkRail* arrival_network = find_arrival_network(*member, origin))
    ++counters.networks[arrival_network->interface].packets_received;
  const Address& reply_address = channel.get_reply_contact().address;
  const bool has_source = origin.source && origin.source->ip == reply_address.ip;
  // A datagram from another source, as behind NAT, may have arrived on any network.
  if (origin.source && !has_source) return;
  network_monitor.on_message(*member, message, has_source ? &reply_address : nullptr);
  if (!has_source || is_network_check(message) || !paths.on_peer_heard(*member, reply_address))
    return;
  background_prober.on_paths_invalidated();
  network_monitor.on_path_failover();
  heartbeat_monitor.schedule_refresh();
}

// A ping and its ack carry each side's record and reported status, which suffices to converge.
void Engine::Impl::reconcile_with_sender(const peer::Header& header) {
  const Member* existing = view.find(header.sender.position);
  const Status reported_status = header.reported_status.status;
  if (view.find(header.sender)) {
    const NodeRecord& record = existing->get_record();
    const bool is_current =
        existing->get_reported_status() == Status{} && record.incarnation >= header.incarnation;
    if ((is_current && !is_refutable(reported_status)) || record.status.state == State::kLeft)
      return;
  }
  if (header.sender == last_reconciled_ &&
      now < last_reconciled_at_ + kProtocol.min_reconcile_interval)
    return;
  if (!reconcile_limiter_.try_acquire(now)) return;
  last_reconciled_ = header.sender;
  last_reconciled_at_ = now;
  if (existing && existing->get_record().generation > header.sender.generation) {
    channel.send_message(header.sender, {.records = {view.to_gossip_entry(*existing)}},
                         Route::kUdp);
  } else {
    channel.send_ping(header.sender, Route::kUrgent);
  }
}

void Engine::Impl::handle_ping(const peer::Message& message, peer::Ping ping,
                               const PacketOrigin& origin) {
  const Contact& sender = message.header.sender;
  peer::Message ack = channel.make_message_with_self(peer::Ack{ping.purpose});
  ack.token = message.token;
  if (origin.link != kNoLink) return channel.send_on_link(origin.link, sender, std::move(ack));
  const bool on_any_rail =
      ping.purpose == peer::PingPurpose::kProbe && message.header.multi_rail_copy;
  if (!channel.send_message(sender, ack, on_any_rail ? Route::kUrgent : to_route(origin.rail)) &&
      ping.purpose == peer::PingPurpose::kProbe) {
    channel.send_message(sender, ack, Route::kUrgent);
  }
  // The view holds a newer generation of the sender, which the ack's header does not report.
  if (!view.find(sender)) reconcile_with_sender(message.header);
}

void Engine::Impl::handle_ack(const peer::Message& message, peer::Ack ack,
                              const PacketOrigin& origin) {
  const Member* member = view.find(message.header.sender);
  if (!member || origin.link != kNoLink) return;
  const Duration round_trip = now - from_time_token(message.token);
  background_prober.on_ack(*member);
  diagnostics.clear_for_address(channel.get_reply_contact().address);
  if (ack.purpose == peer::PingPurpose::kOperator)
    listener.on_ping_answered(member->get_record(), origin.rail, round_trip);
  if (message.header.multi_rail_copy) return;
  // The UDP rail's loss and round trip are those of the paths in use.
  if (!is_network_check(message)) {
    count_ack(counters.rails[origin.rail], round_trip);
  } else if (const NetworkRail* arrival_network = find_arrival_network(*member, origin)) {
    count_ack(counters.networks[arrival_network->interface], round_trip);
    if (ack.purpose == peer::PingPurpose::kOperatorNetworkCheck)
      listener.on_network_ping_answered(member->get_record(), *arrival_network, round_trip);
  }
  rail_monitor.on_ack(origin.rail, ack.purpose);
}

void Engine::Impl::handle_ping_report(const peer::Message& message,
                                      const peer::PingReport& report) {
  // A delayed ack is no sign of life.
  if (report.outcome == peer::ProbeOutcome::kAcked && !is_fresh(message.header)) return;
  if (!prober.on_ping_report(message.header.sender, report, from_time_token(message.token))) return;
  background_prober.on_indirect_ack(report.subject);
  const Member* subject = view.find(report.subject);
  crash_detector.on_indirect_ack(subject->get_contact(), from_time_token(message.token));
  heartbeat_monitor.on_peer_heard(subject->get_contact());
  view.confirm_member(report.subject);
}

}  // namespace rollcall::swim
