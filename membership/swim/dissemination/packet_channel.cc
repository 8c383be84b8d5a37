#include "membership/swim/dissemination/packet_channel.h"

#include <algorithm>
#include <bit>

namespace rollcall::swim {
namespace {

bool count_send(RailCounters& counters, bool sent, ByteView packet) {
  ++(sent ? counters.packets_sent : counters.send_failures);
  if (sent) counters.bytes_sent += packet.size();
  return sent;
}

}  // namespace

ByteView PacketChannel::encode_packet(const Contact& to, const Member* member,
                                      peer::Message& message) {
  peer::Header& header = message.header;
  header.sender = view_.get_self().get_contact();
  header.incarnation = view_.get_self().get_record().incarnation;
  header.target = to.position;
  header.target_generation = to.generation;
  header.timestamp = replay_guard_.make_stamp(now_);
  if (member && header.reported_status.status.state == State::kMissing)
    header.reported_status = {member->get_record().incarnation, member->get_reported_status()};
  peer::PlaintextBuffer plain;
  ++nonce_[2];
  return cipher_.encrypt_packet(peer::encode_message(message, plain), std::bit_cast<Nonce>(nonce_),
                                send_buffer_);
}

const NetworkRail* PacketChannel::find_network(const Member* member, const Address& address) const {
  const NodeRecord& self = view_.get_self().get_record();
  if (self.networks.empty()) return nullptr;
  return member ? match_network(self, member->get_record(), address)
                : match_network(self.networks, address, "");
}

bool PacketChannel::send_datagram(const Member* member, const Address& address, ByteView packet) {
  const bool sent = network_.send_udp(address, packet);
  if (const NetworkRail* network = find_network(member, address))
    count_send(counters_.networks[network->interface], sent, packet);
  return sent;
}

bool PacketChannel::send_message(const Contact& to, peer::Message& message, Route route) {
  const NodeRecord& self = view_.get_self().get_record();
  const Member* member = view_.find(to);
  const auto is_down = [&](Rail rail) {
    return self.rails[rail] == RailState::kDown ||
           (member && member->get_record().rails[rail] == RailState::kDown);
  };
  if (route == Route::kBulk)
    route = is_down(Rail::kUdp) || !carrier_ ? Route::kUrgent : Route::kUdp;
  if (route == Route::kRoutine && is_down(Rail::kPsm2)) route = Route::kUrgent;
  const bool by_psm2 = route != Route::kUdp && self.psm2 && member && member->get_record().psm2;
  // Sending without carrier leaves an unresolved ARP entry, which later adds a 1 s delay.
  const bool by_udp = route != Route::kPsm2 && carrier_;
  if (!by_psm2 && !by_udp) return false;

  message.header.multi_rail_copy = by_psm2 && by_udp && route == Route::kUrgent;
  const ByteView packet = encode_packet(to, member, message);
  const auto send_udp = [&] {
    if (!by_udp) return false;
    const bool is_reply = reply_to_ && to == reply_to_;
    const Address address = is_reply ? reply_to_.address
                            : member ? paths_.get_address(*member)
                                     : to.address;
    return count_send(counters_.rails.udp, send_datagram(member, address, packet), packet);
  };
  const auto send_psm2 = [&](bool is_redundant) {
    const auto method = is_redundant ? &Network::send_psm2_redundant : &Network::send_psm2;
    return by_psm2 && count_send(counters_.rails.psm2,
                                 (network_.*method)(member->get_record().psm2, packet), packet);
  };
  if (route == Route::kRoutine && send_psm2(false)) return true;
  bool sent = send_udp();
  // Probes are latency-critical on both rails, as UDP may have just failed.
  if (route != Route::kRoutine)
    sent |= send_psm2(sent && message.has_body<peer::Gossip>() && !is_down(Rail::kUdp));
  if (by_udp && member && !(reply_to_ && to == reply_to_))
    sent |= try_other_paths(*member, message);
  return sent;
}

bool PacketChannel::try_other_paths(const Member& member, const peer::Message& message) {
  const auto* ping = std::get_if<peer::Ping>(&message.body);
  // An operator's ping must get a single answer.
  const bool is_repeatable = ping && ping->purpose != peer::PingPurpose::kOperator;
  // It goes to every member, so only its retry may spend neighbour table entries on other paths.
  const bool is_first_operator_ping = ping && !is_repeatable && !paths_.contains(member);
  if (!paths_.record_send(member, ping != nullptr) || is_first_operator_ping) return false;
  peer::Message copy = is_repeatable ? message : make_message_with_self(peer::Ping{});
  copy.header.multi_rail_copy = false;
  bool sent = false;
  for (const Address& address : paths_.list_candidates(member)) {
    if (is_repeatable && address == paths_.get_address(member)) continue;
    // Each copy has its own stamp, so that each is acked on its own path.
    const ByteView packet = encode_packet(member.get_contact(), &member, copy);
    if (send_datagram(&member, address, packet))
      sent = count_send(counters_.rails.udp, true, packet);
  }
  return sent && is_repeatable;
}

void PacketChannel::send_on_link(LinkId link, const Contact& to, peer::Message message) {
  if (carrier_) network_.send_on_link(link, encode_packet(to, view_.find(to), message));
}

void PacketChannel::check_host(const Address& to) {
  if (!carrier_) return;
  ++counters_.host_check_count;
  // Not the measured round-trip time: latency may have risen with the outage.
  network_.check_host(to, kProtocol.max_round_trip);
}

void PacketChannel::check_udp_port(const Address& to) {
  send_message({.address = to}, {}, Route::kUdp);
}

bool PacketChannel::is_own_packet(ByteView prefix) const {
  const auto nonce = std::bit_cast<Nonce>(nonce_);
  return prefix.size() > PacketCipher::kPrefixBytes &&
         std::ranges::starts_with(prefix.subspan(PacketCipher::kPrefixBytes),
                                  ByteView(nonce).first(2 * sizeof nonce_[0]));
}

peer::Message PacketChannel::make_message_with_self(peer::Body body, peer::Relay relay) const {
  return {.token = to_time_token(now_),
          .body = std::move(body),
          .records = {view_.to_gossip_entry(view_.get_self(), relay)}};
}

bool PacketChannel::send_ping(const Contact& to, Route route, peer::PingPurpose purpose,
                              peer::ReportedStatus reported_status) {
  peer::Message message = make_message_with_self(peer::Ping{purpose});
  message.header.reported_status = reported_status;
  if (!send_message(to, message, route)) return false;
  const Member* member = view_.find(to);
  // Exclude pings to non-alive members and multi-rail pings: neither measures a rail's loss.
  if (member && member->is_alive() && !message.header.multi_rail_copy) {
    const bool by_psm2 = route == Route::kPsm2 || !carrier_;
    ++counters_.rails[by_psm2 ? Rail::kPsm2 : Rail::kUdp].pings_sent;
  }
  return true;
}

void PacketChannel::send_network_check(const Contact& to, peer::PingPurpose purpose) {
  const Member* member = view_.find(to);
  const NetworkRail* network = find_network(member, to.address);
  if (!carrier_ || !network || !network->has_carrier) return;
  peer::Message message = make_message_with_self(peer::Ping{purpose});
  const ByteView packet = encode_packet(to, member, message);
  if (count_send(counters_.rails.udp, send_datagram(member, to.address, packet), packet) &&
      member && member->is_alive())
    ++counters_.networks[network->interface].pings_sent;
}

PacketChannel::OpenResult PacketChannel::open_packet(ByteView packet, const Address* source) {
  const auto message =
      cipher_.decrypt_packet(packet, receive_buffer_.bytes).transform([&](ByteView plaintext) {
        return decoder_.decode_message(receive_buffer_, plaintext.size());
      });
  const OpenResult result{message.value_or(nullptr),
                          message.value_or(nullptr) ? validate_message(**message)
                                                    : message.error_or(RejectReason::kMalformed)};
  const bool is_duplicate_copy =
      result.reject_reason == RejectReason::kReplayed && result.message->header.multi_rail_copy;
  if (result.reject_reason && !is_duplicate_copy)
    ++counters_.rejected_counts.at(std::size_t(*result.reject_reason));
  if (result.message) {
    reply_to_ = result.message->header.sender;
    reply_to_.address = select_reply_address(*result.message, source);
  }
  return result;
}

Address PacketChannel::select_reply_address(const peer::Message& message,
                                            const Address* source) const {
  const Contact& sender = message.header.sender;
  const Member* member = view_.find(sender);
  const bool is_current = member && member->get_record().incarnation >= message.header.incarnation;
  const NodeRecord* record = is_current ? &member->get_record() : nullptr;
  for (const peer::GossipEntry& entry : message.records) {
    if (!record && entry.position == sender.position &&
        entry.record->generation == sender.generation)
      record = entry.record;
  }
  if (const Address* address = record && source ? record->find_by_ip(*source) : nullptr)
    return *address;
  return is_current ? paths_.get_address(*member) : sender.address;
}

std::optional<RejectReason> PacketChannel::validate_message(const peer::Message& message) {
  if (message.has_body<peer::Hello>()) return std::nullopt;
  const peer::Header& header = message.header;
  const Contact self = view_.get_self().get_contact();
  if (header.target != self.position || header.target_generation != self.generation)
    return RejectReason::kMisaddressed;
  // A Welcome is fresh by its token, and may come from a cluster whose clock is behind.
  if (!message.has_body<peer::Welcome>() &&
      !replay_guard_.accept_stamp(header.sender, header.timestamp, now_)) {
    return RejectReason::kReplayed;
  }
  replay_guard_.advance_clock(header.timestamp, now_);
  return std::nullopt;
}

}  // namespace rollcall::swim
