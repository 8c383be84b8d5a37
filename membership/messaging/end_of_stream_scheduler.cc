#include "membership/messaging/end_of_stream_scheduler.h"

#include <algorithm>
#include <utility>

namespace rollcall::agent {

constexpr Duration kRetryInterval = std::chrono::seconds(1);

void EndOfStreamScheduler::schedule_marker(broadcast::EndOfStream marker, std::size_t node_count,
                                           Instant now) {
  if (pending_.size() == kMaxPending) return;
  std::uniform_int_distribution<Duration::rep> delay(
      0, kDelayPerNode.count() * std::int64_t(node_count));
  const Instant deadline = now + Duration(delay(random_));
  const broadcast::StreamId stream = marker.stream;
  pending_.insert_or_assign(stream, PendingMarker{std::move(marker), deadline});
  next_deadline_ = std::min(next_deadline_, deadline);
}

void EndOfStreamScheduler::on_marker_received(const broadcast::EndOfStream& marker) {
  const auto pending = pending_.find(marker.stream);
  if (pending != pending_.end() && pending->second.marker.last_sequence <= marker.last_sequence)
    pending_.erase(pending);
}

void EndOfStreamScheduler::run_timers(Instant now) {
  if (now < next_deadline_) return;
  next_deadline_ = kNever;
  for (auto entry = pending_.begin(); entry != pending_.end();) {
    auto& [marker, deadline] = entry->second;
    if (deadline <= now && sender_.can_send(now)) {
      sender_.send_message(std::move(marker), now);
      entry = pending_.erase(entry);
    } else {
      next_deadline_ = std::min(next_deadline_, deadline <= now ? now + kRetryInterval : deadline);
      ++entry;
    }
  }
}

}  // namespace rollcall::agent
