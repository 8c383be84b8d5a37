#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "codec/base/identifiers.h"
#include "codec/broadcast/broadcast.h"

namespace rollcall::agent {

// Delivers each sender's messages in order, and reports unrecoverable losses. A stream is open
// while this node holds a replica of the sender's slot table.
class BroadcastReceiver {
 public:
  // Timeouts for a missing message: while its sender is live, and once it is not.
  static constexpr Duration kReorderTimeout = std::chrono::seconds(60);
  static constexpr Duration kShortReorderTimeout = std::chrono::seconds(3);
  // Limit on closed streams. An EndOfStream for an evicted one is conservatively a loss.
  static constexpr std::size_t kMaxClosedStreams = 16'384;

  struct Callbacks {
    std::function<void(const std::string& sender, const broadcast::Content& content)> on_message;
    std::function<void(const std::string& sender)> on_loss;
    // A stream closed, and no EndOfStream covering its last message has been received.
    std::function<void(broadcast::EndOfStream end_of_stream)> on_stream_closed;
  };
  struct Sender {
    const std::string& name;
    Generation generation;
    bool is_live;
  };

  explicit BroadcastReceiver(Callbacks callbacks) : callbacks_(std::move(callbacks)) {}

  // `start_time` is this agent's start on the current cluster clock. Messages sent before it are
  // skipped, or a restart would replay old messages.
  void receive_message(const Sender& sender, broadcast::BroadcastMessage message,
                       Duration start_time, Instant now);
  void receive_end_of_stream(const broadcast::EndOfStream& end_of_stream, Duration start_time);
  void on_sender_changed(const Sender& sender, Instant now);
  void on_sender_dropped(const std::string& name);

  [[nodiscard]] Instant get_next_deadline() const;
  void run_timers(Instant now);

  [[nodiscard]] std::size_t get_buffered_count() const { return buffered_count_; }
  [[nodiscard]] std::size_t get_stream_count() const {
    return open_streams_.size() + closed_streams_.size();
  }

 private:
  // Message sequence numbers. Each is zero until known.
  struct Progress {
    std::uint64_t first_number = 0;  // first sent after this agent's start
    std::uint64_t next_number = 0;
    std::uint64_t final_number = 0;  // from an EndOfStream
  };
  struct Stream : Progress {
    broadcast::StreamId id = 0;
    Generation generation{};
    std::uint64_t highest_number = 0;
    Duration highest_sent_at{};
    std::map<std::uint64_t, broadcast::Content> reorder_buffer;
    bool has_unreported_loss = false;  // and not yet reported
    Instant deadline = kNever;
  };
  using Streams = std::map<std::string, Stream>;
  using Entry = Streams::value_type;

  Entry& open_stream(const Sender& sender, broadcast::StreamId id);
  void close_stream(Streams::iterator entry);
  Progress& get_closed_progress(broadcast::StreamId id);
  void buffer_message(Stream& stream, broadcast::BroadcastMessage message, Duration start_time);
  void deliver_in_order(Entry& entry, std::uint64_t skip_below);
  void flush_stream(Entry& entry);
  void set_deadline(Entry& entry, Instant deadline);

  Callbacks callbacks_;
  Streams open_streams_;  // by sender
  std::map<broadcast::StreamId, Progress> closed_streams_;
  std::deque<broadcast::StreamId> closing_order_;
  std::set<std::pair<Instant, std::string>> deadlines_;
  std::size_t buffered_count_ = 0;
};

}  // namespace rollcall::agent
