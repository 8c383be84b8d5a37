#include "transport/local/framed_stream.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <ranges>
#include <utility>

#include "transport/local/socket.h"

namespace rollcall::transport {
namespace {

// One read per loop iteration, so that no sender starves the event loop.
constexpr std::size_t kReadBytes = std::size_t{16} << 10;
// A buffer of this size accepts no more messages, so memory is freed as the peer reads.
constexpr std::size_t kWriteBufferBytes = std::size_t{64} << 10;

}  // namespace

FramedStream::FramedStream(EventLoop& loop, Descriptor socket, std::size_t max_message_bytes,
                           Callbacks callbacks)
    : callbacks_(std::move(callbacks)),
      frames_(max_message_bytes),
      watcher_(std::in_place, loop, std::move(socket), [this] { handle_readable(); }) {}

bool FramedStream::queue_message(ByteView message, std::span<const int> descriptors) {
  if (write_error_ != 0) return true;
  std::vector<Descriptor> copies;
  for (const int original : descriptors) {
    if (!copies.emplace_back(::fcntl(original, F_DUPFD_CLOEXEC, 0))) return false;
  }
  if (send_queue_.empty() || !copies.empty() ||
      send_queue_.back().bytes.size() >= kWriteBufferBytes) {
    send_queue_.push_back({.descriptors = std::move(copies)});
  }
  append_frame(send_queue_.back().bytes, message);
  queued_bytes_ += kFrameHeaderBytes + message.size();
  return true;
}

void FramedStream::flush_queue() {
  while (!send_queue_.empty() && write_buffer(send_queue_.front())) send_queue_.pop_front();
  if (send_queue_.empty()) return;
  if (errno == EAGAIN) {
    watcher_->notify_when_writable([this] {
      const auto self = shared_from_this();
      flush_queue();
      if (callbacks_.on_writable) callbacks_.on_writable();
    });
    return;
  }
  // Data already received is still delivered, followed by `on_end`.
  write_error_ = errno;
  send_queue_.clear();
  queued_bytes_ = 0;
  ::shutdown(get_descriptor(), SHUT_RD);
}

// Returns whether all of `buffer` was sent.
bool FramedStream::write_buffer(WriteBuffer& buffer) {
  while (buffer.sent_bytes < buffer.bytes.size()) {
    const std::vector fds(std::from_range,
                          buffer.descriptors | std::views::transform(&Descriptor::get));
    const ssize_t count =
        send_local(get_descriptor(), ByteView(buffer.bytes).subspan(buffer.sent_bytes), fds);
    if (count < 0) return false;
    buffer.descriptors.clear();
    buffer.sent_bytes += std::size_t(count);
    queued_bytes_ -= std::size_t(count);
  }
  return true;
}

void FramedStream::handle_readable() {
  const auto self = shared_from_this();
  std::array<std::uint8_t, kReadBytes> bytes;
  const ssize_t count = receive_local(get_descriptor(), bytes, received_descriptors_);
  if (count < 0 && errno == EAGAIN) return;
  if (count <= 0) {
    // A write may have consumed the pending socket error. EPIPE follows an orderly close.
    const bool orderly = count == 0 && (write_error_ == 0 || write_error_ == EPIPE);
    return callbacks_.on_end(orderly ? EndReason::kOrderly : EndReason::kError);
  }

  frames_.append_bytes(ByteView(bytes).first(std::size_t(count)));
  while (const std::optional<ByteView> message = frames_.read_message()) {
    callbacks_.on_message(*message, received_descriptors_);
    if (!watcher_) return;
  }
  if (frames_.has_error() || received_descriptors_.size() > kMaxPassedDescriptors)
    callbacks_.on_end(EndReason::kBadFrame);
}

}  // namespace rollcall::transport
