#pragma once

#include <deque>
#include <map>
#include <set>

#include "codec/base/identifiers.h"
#include "codec/base/time.h"
#include "codec/unicast/segment.h"

namespace rollcall::agent {

// Reliable messages to single nodes, on the engine's packets. While both agents run and the sender
// holds the receiver to be live, each message arrives once, in order. A segment that stays
// unacknowledged also goes through a third node, so a one-way or blocked path only delays it.
class UnicastChannel {
 public:
  using Position = std::uint64_t;

  // The sum over all peers, for sending and for reassembly each. Beyond it, long messages are lost.
  static constexpr std::size_t kMaxQueuedBytes = std::size_t{256} << 20;

  class Link {
   public:
    virtual ~Link() = default;

    virtual void send_packet(Position peer, ByteView packet) = 0;
    // Zero if the peer is not in the view.
    [[nodiscard]] virtual Generation get_generation(Position peer) const = 0;
    // Returns a random alive node other than this one and `peer`, or zero.
    virtual Position pick_relay(Position peer) = 0;
  };

  struct Delivered {
    Position sender = 0;
    std::vector<Bytes> messages;
  };

  UnicastChannel(unicast::ChannelId id, Position self, Link& link,
                 int timeout_count_before_relay = 2)
      : id_(id),
        self_(self),
        link_(link),
        timeout_count_before_relay_(timeout_count_before_relay) {}

  // `message` is not empty. Returns false, and sends nothing, at kMaxQueuedBytes.
  bool send_reliable(Position peer, ByteView message, Instant now);
  // One packet, with no acknowledgement. A message that needs more is sent reliably.
  void send_best_effort(Position peer, ByteView message, Instant now);
  // Ignores a packet of another channel.
  Delivered receive_packet(Position sender, ByteView packet, Instant now);

  // Discards the messages to a peer that has failed. If it recovers, later ones arrive.
  void discard_messages(Position peer);
  // Call it when the peer leaves the view.
  void remove_peer(Position peer);

  void run_timers(Instant now);
  [[nodiscard]] Instant get_next_deadline() const {
    return deadlines_.empty() ? kNever : deadlines_.begin()->first;
  }
  [[nodiscard]] bool has_peers() const { return !peers_.empty(); }
  [[nodiscard]] std::size_t get_queued_bytes() const { return queued_bytes_; }
  [[nodiscard]] std::uint64_t get_retransmission_count() const { return retransmission_count_; }

 private:
  struct Peer {
    Generation generation;

    std::uint64_t next_sequence = 0;
    std::deque<unicast::Segment> unacknowledged;
    std::size_t sent_count = 0;  // of those
    Instant sent_at;             // when the first was sent first
    int timeout_count = 0;
    Duration round_trip{};
    Instant retransmit_at = kNever;

    std::uint64_t expected_sequence = 0;
    std::map<std::uint64_t, unicast::Segment> out_of_order;
    Bytes partial_message;  // empty between messages
    int owed_ack_count = 0;
    Position ack_relay = 0;  // through which the last segment came
    Instant ack_at = kNever;

    Instant deadline = kNever;  // its entry in deadlines_
  };

  Peer& get_peer(Position position);
  void update_deadline(Position position, Peer& peer);
  void transmit_segment(Position position, Peer& peer, unicast::Segment segment, Position relay);
  void fill_window(Position position, Peer& peer, Instant now);
  void handle_ack(Peer& peer, std::uint64_t ack, Instant now);
  void handle_data(Peer& peer, unicast::Segment segment, std::vector<Bytes>& messages, Instant now);
  void reassemble_segment(Peer& peer, const unicast::Segment& segment,
                          std::vector<Bytes>& messages);
  Bytes take_partial_message(Peer& peer);

  unicast::ChannelId id_;
  Position self_;
  Link& link_;
  int timeout_count_before_relay_;
  std::map<Position, Peer> peers_;
  std::set<std::pair<Instant, Position>> deadlines_;
  std::uint64_t first_sequence_ = 1;  // above all that were sent to removed peers
  std::size_t queued_bytes_ = 0;
  std::size_t partial_bytes_ = 0;
  std::uint64_t retransmission_count_ = 0;
};

}  // namespace rollcall::agent
