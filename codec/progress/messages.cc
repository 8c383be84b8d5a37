#include "codec/progress/messages.h"

#include <algorithm>

#include "codec/serialization/serialization.h"

namespace rollcall::progress {
namespace {

// Keeps the difference of two times from overflowing in nanoseconds.
bool is_valid_time(std::int64_t time_ms) { return std::uint64_t(time_ms) >> 43 == 0; }

bool has_valid_times(const Summary& summary) {
  return is_valid_time(summary.sampled_at_ms) && is_valid_time(summary.last_exit_at_ms) &&
         std::ranges::all_of(summary.live_workers, is_valid_time, &WorkerProgress::since_ms) &&
         std::ranges::all_of(summary.hung_workers, is_valid_time, &WorkerProgress::since_ms);
}

}  // namespace

Bytes encode_message(const Message& message) { return serialization::serialize_value(message); }

std::optional<Message> decode_message(ByteView bytes) {
  std::optional<Message> message = serialization::deserialize_value<Message>(bytes);
  const auto* response = message ? std::get_if<SummaryResponse>(&*message) : nullptr;
  if (response != nullptr && !has_valid_times(response->summary)) message.reset();
  return message;
}

}  // namespace rollcall::progress
