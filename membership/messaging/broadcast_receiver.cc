#include "membership/messaging/broadcast_receiver.h"

#include <algorithm>
#include <limits>

namespace rollcall::agent {

void BroadcastReceiver::receive_message(const Sender& sender, broadcast::BroadcastMessage message,
                                        Duration start_time, Instant now) {
  Entry& entry = open_stream(sender, message.stream);
  Stream& stream = entry.second;
  if (message.sequence >= stream.highest_number) {
    stream.highest_number = message.sequence;
    stream.highest_sent_at = message.sent_at;
  }
  const std::uint64_t previous_next = stream.next_number;
  buffer_message(stream, std::move(message), start_time);

  // Messages kBroadcastSlotCount or more below highest_number have been overwritten.
  using broadcast::kBroadcastSlotCount;
  deliver_in_order(entry, stream.highest_number > kBroadcastSlotCount
                              ? stream.highest_number - kBroadcastSlotCount + 1
                              : 0);
  if (stream.reorder_buffer.empty() && !stream.has_unreported_loss) {
    set_deadline(entry, kNever);
  } else if (stream.deadline == kNever || stream.next_number != previous_next) {
    set_deadline(entry,
                 now + (sender.is_live && !stream.reorder_buffer.empty() ? kReorderTimeout
                                                                         : kShortReorderTimeout));
  }
}

void BroadcastReceiver::receive_end_of_stream(const broadcast::EndOfStream& end_of_stream,
                                              Duration start_time) {
  const auto entry = open_streams_.find(end_of_stream.sender);
  const bool is_open = entry != open_streams_.end() && entry->second.id == end_of_stream.stream;
  if (is_open) flush_stream(*entry);
  Progress& progress = is_open ? entry->second : get_closed_progress(end_of_stream.stream);
  progress.final_number = std::max(progress.final_number, end_of_stream.last_sequence);
  if (progress.next_number == 0 ? end_of_stream.last_sent_at < start_time
                                : end_of_stream.last_sequence < progress.next_number)
    return;
  progress.next_number = end_of_stream.last_sequence + 1;
  callbacks_.on_loss(end_of_stream.sender);
}

void BroadcastReceiver::on_sender_changed(const Sender& sender, Instant now) {
  const auto entry = open_streams_.find(sender.name);
  if (entry == open_streams_.end()) return;
  Stream& stream = entry->second;
  if (stream.generation != sender.generation) return close_stream(entry);
  if (sender.is_live || stream.reorder_buffer.empty()) return;
  set_deadline(*entry, std::min(stream.deadline, now + kShortReorderTimeout));
}

void BroadcastReceiver::on_sender_dropped(const std::string& name) {
  if (const auto entry = open_streams_.find(name); entry != open_streams_.end())
    close_stream(entry);
}

Instant BroadcastReceiver::get_next_deadline() const {
  return deadlines_.empty() ? kNever : deadlines_.begin()->first;
}

void BroadcastReceiver::run_timers(Instant now) {
  while (get_next_deadline() <= now) flush_stream(*open_streams_.find(deadlines_.begin()->second));
}

// A reopened stream (its sender recovered, or raised its generation) resumes at its saved progress.
BroadcastReceiver::Entry& BroadcastReceiver::open_stream(const Sender& sender,
                                                         broadcast::StreamId id) {
  if (const auto entry = open_streams_.find(sender.name); entry != open_streams_.end()) {
    if (entry->second.id == id) return *entry;
    close_stream(entry);
  }
  const auto closed_entry = closed_streams_.extract(id);
  if (closed_entry) std::erase(closing_order_, id);
  const Stream stream{closed_entry ? closed_entry.mapped() : Progress{}, id, sender.generation};
  return *open_streams_.emplace(sender.name, stream).first;
}

void BroadcastReceiver::close_stream(Streams::iterator entry) {
  flush_stream(*entry);
  const auto& [name, stream] = *entry;
  get_closed_progress(stream.id) = Progress(stream);
  if (stream.final_number < stream.highest_number) {
    callbacks_.on_stream_closed({name, stream.id, stream.highest_number, stream.highest_sent_at});
  }
  open_streams_.erase(entry);
}

BroadcastReceiver::Progress& BroadcastReceiver::get_closed_progress(broadcast::StreamId id) {
  if (!closed_streams_.contains(id)) {
    if (closing_order_.size() == kMaxClosedStreams) {
      closed_streams_.erase(closing_order_.front());
      closing_order_.pop_front();
    }
    closing_order_.push_back(id);
  }
  return closed_streams_[id];
}

void BroadcastReceiver::buffer_message(Stream& stream, broadcast::BroadcastMessage message,
                                       Duration start_time) {
  const std::uint64_t number = message.sequence;
  const bool is_recent = message.sent_at >= start_time;
  if (number < stream.next_number) {
    // The adjusted timestamp is after start_time, but later messages were already delivered.
    if (is_recent && number < stream.first_number) {
      stream.first_number = number;
      stream.has_unreported_loss = true;
    }
    return;
  }
  if (stream.next_number == 0) {
    if (!is_recent && !stream.reorder_buffer.contains(number + 1)) return;
    if (number == 1 || message.previous_sent_at < start_time)
      stream.first_number = stream.next_number = number;
  }
  if (stream.reorder_buffer.emplace(number, std::move(message.content)).second) ++buffered_count_;
}

// Delivers consecutive messages, skipping missing numbers below `skip_below`. A loss is reported
// only before a delivery or on a flush, since each report sends every subscriber a new snapshot.
void BroadcastReceiver::deliver_in_order(Entry& entry, std::uint64_t skip_below) {
  auto& [name, stream] = entry;
  while (!stream.reorder_buffer.empty() &&
         stream.reorder_buffer.begin()->first <= std::max(stream.next_number, skip_below)) {
    const auto buffered = stream.reorder_buffer.extract(stream.reorder_buffer.begin());
    --buffered_count_;
    const bool is_expired = std::holds_alternative<broadcast::Expired>(buffered.mapped());
    stream.has_unreported_loss |= is_expired || buffered.key() != stream.next_number;
    stream.next_number = buffered.key() + 1;
    if (is_expired) continue;
    if (std::exchange(stream.has_unreported_loss, false)) callbacks_.on_loss(name);
    callbacks_.on_message(name, buffered.mapped());
  }
}

void BroadcastReceiver::flush_stream(Entry& entry) {
  set_deadline(entry, kNever);
  deliver_in_order(entry, std::numeric_limits<std::uint64_t>::max());
  if (std::exchange(entry.second.has_unreported_loss, false)) callbacks_.on_loss(entry.first);
}

void BroadcastReceiver::set_deadline(Entry& entry, Instant deadline) {
  auto& [name, stream] = entry;
  if (stream.deadline != kNever) deadlines_.erase({stream.deadline, name});
  stream.deadline = deadline;
  if (deadline != kNever) deadlines_.emplace(deadline, name);
}

}  // namespace rollcall::agent
