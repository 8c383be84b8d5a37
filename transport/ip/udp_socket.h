#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "codec/base/address.h"
#include "codec/base/bytes.h"
#include "codec/base/node_record.h"
#include "transport/ip/socket.h"
#include "transport/os/descriptor.h"
#include "transport/os/event_loop.h"

namespace rollcall::transport {

// Datagrams of at most kMaxDatagramBytes. A longer one is truncated, and so fails authentication.
class UdpSocket {
 public:
  // The port of `source` may differ from the port that the sender listens on.
  using Callback = std::function<void(const Address& source, ByteView packet)>;

  struct Counters {
    std::uint64_t send_error_count = 0;
    int last_send_error = 0;                  // an errno
    std::uint64_t overflow_socket_count = 0;  // opened because a send buffer was full
  };

  // `on_refused` receives each ICMP "port unreachable": the destination of the refused datagram,
  // and as much of that as the error quotes.
  UdpSocket(EventLoop& loop, Descriptor socket, Callback on_packet, Callback on_refused = {});

  // Makes the kernel drop the datagrams to any other local IP address.
  void restrict_destinations(const std::vector<Address>& addresses);

  // Returns false if `packet` was not sent. An error does not affect later calls.
  bool send_packet(const Address& to, ByteView packet);
  // Delivers the packets in the receive buffer. Costs one system call if it is empty.
  void drain_packets() { receive_packets(kBatchesPerDrain); }

  [[nodiscard]] const Counters& get_counters() const { return counters_; }

 private:
  static constexpr std::size_t kBatchSize = 16;
  // Bounds the work per loop iteration, so that a flood cannot starve other handlers.
  static constexpr std::size_t kBatchesPerIteration = 8;
  // Enough to empty a full buffer of the smallest packets.
  static constexpr std::size_t kBatchesPerDrain = 1024;

  struct ReceiveBuffer {
    alignas(8) std::array<std::uint8_t, kMaxDatagramBytes> bytes;
    sockaddr_in6 source;
    iovec data;
  };

  void handle_readable();
  // Returns whether there was a datagram.
  bool receive_packets(std::size_t max_batches);
  void receive_errors();
  bool reopen_overflow_socket();

  Counters counters_;
  Address local_;
  Callback on_packet_;
  Callback on_refused_;
  bool has_queued_errors_ = false;
  DescriptorWatcher watcher_;
  Descriptor overflow_socket_;  // preallocated, in case of descriptor exhaustion
  bool overflow_bound_ = false;
  Instant next_reopen_time_;
  std::array<mmsghdr, kBatchSize> headers_{};
  std::array<ReceiveBuffer, kBatchSize> buffers_{};
};

}  // namespace rollcall::transport
