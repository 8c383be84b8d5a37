#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "codec/base/bytes.h"
#include "transport/os/descriptor.h"
#include "transport/os/event_loop.h"
#include "transport/os/frames.h"

namespace rollcall::transport {

// Framed messages on a connected or connecting TCP or Unix socket. Own it through a shared_ptr and
// call close_socket() before release. Both are safe in a callback; no callback runs afterwards.
class FramedStream : public std::enable_shared_from_this<FramedStream> {
 public:
  enum class EndReason : std::uint8_t { kOrderly, kError, kBadFrame };

  struct Callbacks {
    // `descriptors` holds the received descriptors that no earlier message has consumed.
    std::function<void(ByteView message, std::vector<Descriptor>& descriptors)> on_message;
    // Called after the last complete message. The callback must call close_socket().
    std::function<void(EndReason reason)> on_end;
    // Optional. Called when the socket becomes writable after a partial flush_queue().
    std::function<void()> on_writable;
  };

  FramedStream(EventLoop& loop, Descriptor socket, std::size_t max_message_bytes,
               Callbacks callbacks);

  // Returns false and queues nothing if `descriptors` cannot be duplicated.
  bool queue_message(ByteView message, std::span<const int> descriptors = {});
  // Writes without blocking, and the remainder when writable. Errors are reported by `on_end`.
  void flush_queue();
  void close_socket() { watcher_.reset(); }

  [[nodiscard]] int get_descriptor() const { return watcher_->get_descriptor(); }
  [[nodiscard]] std::size_t get_queued_bytes() const { return queued_bytes_; }

 private:
  // The data of one sendmsg() call.
  struct WriteBuffer {
    Bytes bytes;
    std::size_t sent_bytes = 0;
    std::vector<Descriptor> descriptors;
  };

  void handle_readable();
  bool write_buffer(WriteBuffer& buffer);

  Callbacks callbacks_;
  FrameReader frames_;
  std::vector<Descriptor> received_descriptors_;
  std::list<WriteBuffer> send_queue_;
  std::size_t queued_bytes_ = 0;
  int write_error_ = 0;
  std::optional<DescriptorWatcher> watcher_;
};

}  // namespace rollcall::transport
