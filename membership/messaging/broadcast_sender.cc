#include "membership/messaging/broadcast_sender.h"

#include <algorithm>
#include <utility>

namespace rollcall::agent {
namespace {

using broadcast::kBroadcastSlotCount;
using swim::Urgency;

// Above this count per kBurstWindow, messages are batched, to keep the urgent path for failures.
constexpr std::size_t kMaxUrgentBurst = 64;
constexpr Duration kBurstWindow = std::chrono::milliseconds(100);

// The cluster clock follows the fastest host clock, and each may drift by 500 ppm.
Duration get_max_drift(Duration elapsed) { return std::chrono::milliseconds(1) + elapsed / 1000; }

}  // namespace

void BroadcastSender::send_message(broadcast::Content content, Instant now) {
  adjust_timestamps(now);
  const Urgency urgency =
      has_sent_within(kMaxUrgentBurst, kBurstWindow, now) ? Urgency::kBulk : Urgency::kUrgent;
  broadcast::BroadcastMessage message{
      stream_id_, 1, slots_.get_cluster_time(), {}, std::move(content)};
  if (!retained_.empty()) {
    message.sequence = retained_.back().message.sequence + 1;
    message.previous_sent_at = retained_.back().message.sent_at;
  }
  if (retained_.size() == kBroadcastSlotCount) {
    retained_.pop_front();
    if (expired_count_ > 0) --expired_count_;
  }
  retained_.push_back({now, std::move(message)});
  write_message(retained_.back().message, urgency);
}

void BroadcastSender::retransmit_recent(Instant now) {
  const auto count = std::ptrdiff_t(std::min(retained_.size(), kMaxRetransmitCount));
  std::for_each(retained_.end() - count, retained_.end(), [&](const SentMessage& sent) {
    if (now - sent.local_time < kMaxRetransmitAge) write_message(sent.message, Urgency::kUrgent);
  });
}

void BroadcastSender::adjust_timestamps(Instant now) {
  if (retained_.empty()) return;
  const Duration elapsed = now - retained_.back().local_time;
  const Duration jump = slots_.get_cluster_time() - elapsed - retained_.back().message.sent_at;
  if (jump < get_max_drift(elapsed)) return;
  for (SentMessage& sent : retained_) {
    sent.message.sent_at += jump;
    sent.message.previous_sent_at += jump;
    write_message(sent.message, Urgency::kBulk);
  }
}

Instant BroadcastSender::get_next_deadline() const {
  return expired_count_ == retained_.size() ? kNever
                                            : retained_[expired_count_].local_time + kMaxRetention;
}

void BroadcastSender::run_timers(Instant now) {
  for (; get_next_deadline() <= now; ++expired_count_) {
    broadcast::BroadcastMessage& message = retained_[expired_count_].message;
    message.content = broadcast::Expired{};
    write_message(message, Urgency::kBulk);
  }
}

bool BroadcastSender::has_sent_within(std::size_t count, Duration window, Instant now) const {
  return retained_.size() >= count && now - retained_[retained_.size() - count].local_time < window;
}

void BroadcastSender::write_message(const broadcast::BroadcastMessage& message, Urgency urgency) {
  slots_.write_slot(message.sequence % kBroadcastSlotCount, broadcast::encode_broadcast(message),
                    urgency);
}

}  // namespace rollcall::agent
