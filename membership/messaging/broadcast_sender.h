#pragma once

#include <chrono>
#include <cstdint>
#include <deque>

#include "codec/broadcast/broadcast.h"
#include "membership/messaging/slot_writer.h"

namespace rollcall::agent {

// Numbers broadcast messages and writes them to this node's slots, used as a ring buffer.
class BroadcastSender {
 public:
  // Minimum time before a slot is reused. Limits the rate to kBroadcastSlotCount in this interval.
  static constexpr Duration kMinRetention = std::chrono::seconds(10);
  // Time after which a message expires; a partitioned node must catch up within it.
  static constexpr Duration kMaxRetention = std::chrono::minutes(10);

  // Maximum count and age of the messages that retransmit_recent() resends.
  static constexpr std::size_t kMaxRetransmitCount = 8;
  static constexpr Duration kMaxRetransmitAge = std::chrono::seconds(5);

  BroadcastSender(SlotWriter& slots, broadcast::StreamId id) : slots_(slots), stream_id_(id) {}

  [[nodiscard]] broadcast::StreamId get_stream_id() const { return stream_id_; }
  // False when the rate limit is reached: sending would overwrite a slot before kMinRetention.
  [[nodiscard]] bool can_send(Instant now) const {
    return !has_sent_within(broadcast::kBroadcastSlotCount, kMinRetention, now);
  }
  void send_message(broadcast::Content content, Instant now);
  // For a leaving node, whose slots anti-entropy will not repair. A receiver of the last message
  // can detect that an earlier one is missing.
  void retransmit_recent(Instant now);
  // The cluster clock jumps forward on a merge with an older cluster, so retained messages would
  // appear to predate its nodes' start. Shifts their timestamps; a no-op without a jump.
  void adjust_timestamps(Instant now);

  [[nodiscard]] Instant get_next_deadline() const;
  void run_timers(Instant now);

 private:
  struct SentMessage {
    Instant local_time;
    broadcast::BroadcastMessage message;
  };
  [[nodiscard]] bool has_sent_within(std::size_t count, Duration window, Instant now) const;
  void write_message(const broadcast::BroadcastMessage& message, swim::Urgency urgency);

  SlotWriter& slots_;
  broadcast::StreamId stream_id_;
  std::deque<SentMessage> retained_;  // oldest first
  std::size_t expired_count_ = 0;     // at the front of retained_
};

}  // namespace rollcall::agent
