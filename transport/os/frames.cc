#include "transport/os/frames.h"

#include <boost/endian/conversion.hpp>
#include <cstdint>
#include <cstring>

namespace rollcall::transport {
namespace {

constexpr std::size_t kAlignment = 8;
// A buffer whose capacity exceeds this is freed once it is empty.
constexpr std::size_t kMaxRetainedBytes = std::size_t{256} << 10;

}  // namespace

void append_frame(Bytes& stream, ByteView message) {
  stream.resize(stream.size() + kFrameHeaderBytes);
  boost::endian::store_little_u32(&stream[stream.size() - kFrameHeaderBytes], message.size());
  stream.insert(stream.end(), message.begin(), message.end());
}

void FrameReader::append_bytes(ByteView bytes) {
  if (has_error_) return;
  buffer_.erase(buffer_.begin(), buffer_.begin() + std::ptrdiff_t(consumed_bytes_));
  consumed_bytes_ = 0;
  if (buffer_.empty() && buffer_.capacity() > kMaxRetainedBytes) buffer_ = Bytes();
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

std::optional<ByteView> FrameReader::read_message() {
  const std::size_t available_bytes = buffer_.size() - consumed_bytes_;
  if (has_error_ || available_bytes < kFrameHeaderBytes) return std::nullopt;

  const std::size_t size = boost::endian::load_little_u32(&buffer_[consumed_bytes_]);
  has_error_ = size > max_message_bytes_;
  if (has_error_ || available_bytes - kFrameHeaderBytes < size) return std::nullopt;

  // The preceding bytes are consumed, so the message can be moved back to an aligned offset.
  const std::size_t start = consumed_bytes_ + kFrameHeaderBytes;
  std::uint8_t* aligned = buffer_.data() + start - start % kAlignment;
  if (start % kAlignment != 0) std::memmove(aligned, buffer_.data() + start, size);
  consumed_bytes_ = start + size;
  return ByteView(aligned, size);
}

}  // namespace rollcall::transport
