#pragma once

#include <cstddef>
#include <optional>

#include "codec/base/bytes.h"

namespace rollcall::transport {

// On a stream, each message is prefixed with its length: four bytes, little-endian.
inline constexpr std::size_t kFrameHeaderBytes = 4;

void append_frame(Bytes& stream, ByteView message);

// Splits a byte stream into messages. Allocates only for bytes received, not for declared lengths.
class FrameReader {
 public:
  explicit FrameReader(std::size_t max_message_bytes) : max_message_bytes_(max_message_bytes) {}

  void append_bytes(ByteView bytes);
  // Returns the next complete message, 8-byte aligned and valid until either method is called.
  std::optional<ByteView> read_message();
  // Whether a length exceeded max_message_bytes. No further messages are returned.
  [[nodiscard]] bool has_error() const { return has_error_; }
  // Whether the stream is at a message boundary, with no partial message buffered.
  [[nodiscard]] bool empty() const { return consumed_bytes_ == buffer_.size(); }

 private:
  std::size_t max_message_bytes_;
  Bytes buffer_;
  std::size_t consumed_bytes_ = 0;
  bool has_error_ = false;
};

}  // namespace rollcall::transport
