#include "membership/messaging/unicast_channel.h"

#include <cassert>
#include <ranges>
#include <utility>

#include "codec/base/backoff.h"

namespace rollcall::agent {
namespace {

using unicast::Segment;
using namespace std::chrono_literals;

constexpr std::size_t kWindowSegmentCount = 32;
// A reply usually carries the ack. A bare one waits until the exchange is over.
constexpr Duration kAckDelay = 6ms;
constexpr int kMaxOwedAckCount = 8;
// Added to the round-trip time.
constexpr Backoff kRetransmission{14ms, 200ms, 1.3};

}  // namespace

UnicastChannel::Peer& UnicastChannel::get_peer(Position position) {
  const Generation generation = link_.get_generation(position);
  if (const auto found = peers_.find(position); found != peers_.end()) {
    if (found->second.generation == generation) return found->second;
    remove_peer(position);
  }
  return peers_[position] = {.generation = generation, .next_sequence = first_sequence_};
}

void UnicastChannel::update_deadline(Position position, Peer& peer) {
  const Instant deadline = std::min(peer.retransmit_at, peer.ack_at);
  if (deadline == peer.deadline) return;
  deadlines_.erase({std::exchange(peer.deadline, deadline), position});
  if (deadline != kNever) deadlines_.emplace(deadline, position);
}

void UnicastChannel::discard_messages(Position position) {
  const auto found = peers_.find(position);
  if (found == peers_.end()) return;
  Peer& peer = found->second;
  for (const Segment& segment : std::exchange(peer.unacknowledged, {})) {
    queued_bytes_ -= segment.payload.size();
  }
  peer.sent_count = 0;
  peer.timeout_count = 0;
  peer.retransmit_at = kNever;
  update_deadline(position, peer);
}

void UnicastChannel::remove_peer(Position position) {
  discard_messages(position);
  auto removed = peers_.extract(position);
  if (!removed) return;
  take_partial_message(removed.mapped());
  deadlines_.erase({removed.mapped().deadline, position});
  first_sequence_ = std::max(first_sequence_, removed.mapped().next_sequence);
}

// Sending.

void UnicastChannel::transmit_segment(Position position, Peer& peer, Segment segment,
                                      Position relay) {
  segment.channel = id_;
  segment.ack = peer.expected_sequence;
  if (segment.sequence != 0)
    segment.backlog = segment.sequence - peer.unacknowledged.front().sequence;
  link_.send_packet(position, encode_segment(segment));
  if (relay == 0) relay = peer.ack_relay;
  if (relay != 0) {
    segment.route = {self_, link_.get_generation(self_), position, peer.generation};
    link_.send_packet(relay, encode_segment(segment));
  }
  peer.owed_ack_count = 0;
  peer.ack_relay = 0;
  peer.ack_at = kNever;
}

void UnicastChannel::fill_window(Position position, Peer& peer, Instant now) {
  if (peer.retransmit_at == kNever && !peer.unacknowledged.empty()) {
    peer.sent_at = now;
    peer.retransmit_at = now + peer.round_trip + kRetransmission.get_delay(0);
  }
  while (peer.sent_count < std::min(peer.unacknowledged.size(), kWindowSegmentCount)) {
    transmit_segment(position, peer, peer.unacknowledged[peer.sent_count++], 0);
  }
  update_deadline(position, peer);
}

bool UnicastChannel::send_reliable(Position position, ByteView message, Instant now) {
  assert(!message.empty() && position != self_);
  if (queued_bytes_ + message.size() > kMaxQueuedBytes) return false;
  Peer& peer = get_peer(position);
  queued_bytes_ += message.size();
  for (std::size_t offset = 0; offset < message.size(); offset += unicast::kMaxPayloadBytes) {
    const std::size_t end = std::min(offset + unicast::kMaxPayloadBytes, message.size());
    peer.unacknowledged.push_back(
        {.sequence = peer.next_sequence++,
         .is_first = offset == 0,
         .is_last = end == message.size(),
         .payload{std::from_range, message.subspan(offset, end - offset)}});
  }
  fill_window(position, peer, now);
  return true;
}

void UnicastChannel::send_best_effort(Position position, ByteView message, Instant now) {
  if (message.size() > unicast::kMaxPayloadBytes) {
    send_reliable(position, message, now);
  } else {
    link_.send_packet(position,
                      encode_segment(Segment{.channel = id_, .payload{std::from_range, message}}));
  }
}

void UnicastChannel::run_timers(Instant now) {
  while (now >= get_next_deadline()) {
    const Position position = deadlines_.begin()->second;
    Peer& peer = get_peer(position);
    if (now >= peer.retransmit_at) {
      ++peer.timeout_count;
      peer.retransmit_at = now + peer.round_trip + kRetransmission.get_delay(peer.timeout_count);
      const Position relay =
          peer.timeout_count >= timeout_count_before_relay_ ? link_.pick_relay(position) : 0;
      for (const Segment& segment : peer.unacknowledged | std::views::take(peer.sent_count)) {
        transmit_segment(position, peer, segment, relay);
        ++retransmission_count_;
      }
    }
    if (now >= peer.ack_at) transmit_segment(position, peer, {}, 0);
    update_deadline(position, peer);
  }
}

// Receiving.

UnicastChannel::Delivered UnicastChannel::receive_packet(Position sender, ByteView packet,
                                                         Instant now) {
  if (packet.empty() || packet.front() != std::to_underlying(id_)) return {};
  std::optional<Segment> segment = unicast::decode_segment(packet);
  if (!segment) return {};
  const unicast::Route route = segment->route;
  const bool is_relayed = route != unicast::Route{};
  if (is_relayed && route.target != self_) {
    if (route.source == sender) link_.send_packet(route.target, packet);
    return {};
  }
  if (is_relayed &&
      (route.target_generation != link_.get_generation(self_) || route.source == self_ ||
       route.source_generation != link_.get_generation(route.source))) {
    return {};
  }
  Delivered delivered{is_relayed ? route.source : sender};
  if (segment->sequence == 0 && !segment->payload.empty()) {
    delivered.messages.push_back(std::move(segment->payload));
    return delivered;
  }
  Peer& peer = get_peer(delivered.sender);
  handle_ack(peer, segment->ack, now);
  if (segment->sequence != 0) {
    if (is_relayed) peer.ack_relay = sender;
    handle_data(peer, std::move(*segment), delivered.messages, now);
  }
  fill_window(delivered.sender, peer, now);
  return delivered;
}

void UnicastChannel::handle_ack(Peer& peer, std::uint64_t ack, Instant now) {
  if (peer.sent_count == 0 || peer.unacknowledged.front().sequence >= ack) return;
  for (; peer.sent_count > 0 && peer.unacknowledged.front().sequence < ack; --peer.sent_count) {
    queued_bytes_ -= peer.unacknowledged.front().payload.size();
    peer.unacknowledged.pop_front();
  }
  // Loss and delayed acks lengthen a sample, so the estimate falls at once and rises slowly.
  const Duration sample = std::min<Duration>(now - peer.sent_at, 2 * peer.round_trip + 40ms);
  peer.round_trip = std::min(sample, peer.round_trip + (sample - peer.round_trip) / 8);
  peer.timeout_count = 0;
  peer.retransmit_at = kNever;
}

void UnicastChannel::handle_data(Peer& peer, Segment segment, std::vector<Bytes>& messages,
                                 Instant now) {
  const std::uint64_t sequence = segment.sequence;
  if (const std::uint64_t oldest = sequence - segment.backlog; oldest > peer.expected_sequence) {
    peer.expected_sequence = oldest;
    peer.out_of_order.erase(peer.out_of_order.begin(), peer.out_of_order.lower_bound(oldest));
    take_partial_message(peer);
  }
  const bool is_expected = sequence == peer.expected_sequence;
  const bool is_urgent = !is_expected || ++peer.owed_ack_count >= kMaxOwedAckCount;
  peer.ack_at = std::min(peer.ack_at, is_urgent ? now : now + kAckDelay);
  if (sequence - peer.expected_sequence >= kWindowSegmentCount) return;
  peer.out_of_order.emplace(sequence, std::move(segment));
  while (const auto next = peer.out_of_order.extract(peer.expected_sequence)) {
    ++peer.expected_sequence;
    reassemble_segment(peer, next.mapped(), messages);
  }
}

void UnicastChannel::reassemble_segment(Peer& peer, const Segment& segment,
                                        std::vector<Bytes>& messages) {
  if (segment.is_first || partial_bytes_ >= kMaxQueuedBytes) take_partial_message(peer);
  if (!segment.is_first && peer.partial_message.empty()) return;  // its start was discarded
  peer.partial_message.append_range(segment.payload);
  partial_bytes_ += segment.payload.size();
  if (segment.is_last) messages.push_back(take_partial_message(peer));
}

Bytes UnicastChannel::take_partial_message(Peer& peer) {
  partial_bytes_ -= peer.partial_message.size();
  return std::exchange(peer.partial_message, {});
}

}  // namespace rollcall::agent
