#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "codec/base/bytes.h"
#include "codec/base/node_record.h"

namespace rollcall::psm2 {

// A wait-free single-producer, single-consumer queue of records in shared memory. Accesses stay in
// bounds even if the other process corrupts the contents.
class RingBuffer {
 public:
  static constexpr std::size_t kCapacityBytes = std::size_t{128} << 10;

  struct alignas(8) Header {
    std::uint16_t kind = 0;
    std::uint16_t route = 0;
    std::uint16_t size = 0;
  };

  // Returns false if the buffer is full or `body` exceeds kMaxDatagramBytes.
  bool push_record(std::uint16_t kind, std::uint16_t route, ByteView body = {}) {
    const std::uint64_t head = head_.load(std::memory_order_relaxed);
    const std::uint64_t end = head + get_record_bytes(body.size());
    if (end - cached_tail_ > kCapacityBytes) cached_tail_ = tail_.load(std::memory_order_acquire);
    if (end - cached_tail_ > kCapacityBytes || body.size() > kMaxDatagramBytes) return false;
    const Header header{kind, route, static_cast<std::uint16_t>(body.size())};
    std::memcpy(get_pointer(head), &header, sizeof header);
    std::ranges::copy(body, get_pointer(head) + sizeof header);
    head_.store(end, std::memory_order_release);
    return true;
  }

  // Calls `visit(header, body)` for each available record, and returns the record count.
  template <typename Visitor>
  std::size_t consume_records(Visitor&& visit) {
    std::uint64_t tail = tail_.load(std::memory_order_relaxed);
    const std::uint64_t head = head_.load(std::memory_order_acquire);
    std::size_t count = 0;
    for (; tail != head && head - tail <= kCapacityBytes; ++count) {
      Header header;
      std::memcpy(&header, get_pointer(tail), sizeof header);
      if (header.size > kMaxDatagramBytes) break;
      visit(header, ByteView(get_pointer(tail) + sizeof header, header.size));
      tail += get_record_bytes(header.size);
    }
    tail_.store(head, std::memory_order_release);
    return count;
  }

  // Reader: requests a wakeup. Returns false if a record is available, and it must not sleep.
  bool prepare_to_sleep() {
    reader_sleeping_.exchange(1);
    return head_.load() == tail_.load(std::memory_order_relaxed);
  }
  void cancel_sleep() { reader_sleeping_.store(0, std::memory_order_relaxed); }
  // Writer: call after push_record(). Returns true once per sleep of the reader.
  bool claim_wakeup() { return reader_sleeping_.exchange(0) != 0; }

 private:
  static constexpr std::size_t kAlignment = sizeof(Header);

  static constexpr std::size_t get_record_bytes(std::size_t body_bytes) {
    return sizeof(Header) + (body_bytes + kAlignment - 1) / kAlignment * kAlignment;
  }
  std::uint8_t* get_pointer(std::uint64_t position) {
    return &bytes_[position % kCapacityBytes / kAlignment * kAlignment];
  }

  alignas(64) std::atomic<std::uint64_t> head_;
  alignas(64) std::uint64_t cached_tail_ = 0;  // the writer's copy, to avoid a cache miss
  alignas(64) std::atomic<std::uint64_t> tail_;
  alignas(64) std::atomic<std::uint32_t> reader_sleeping_;
  // Records never wrap: one that starts near the end extends into the padding.
  alignas(64) std::array<std::uint8_t, kCapacityBytes + sizeof(Header) + kMaxDatagramBytes> bytes_;
};

}  // namespace rollcall::psm2
