#include "transport/ip/udp_socket.h"

#include <linux/errqueue.h>
#include <linux/filter.h>

#include <boost/endian/conversion.hpp>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <utility>

namespace rollcall::transport {
namespace {

// The kernel caps this at net.core.rmem_max and wmem_max, and allocates only for queued packets.
constexpr int kBufferBytes = 4 << 20;

// An ICMP error for an earlier datagram fails the socket's next system call.
constexpr int kMaxSendAttempts = 3;
constexpr int kMaxErrorsPerIteration = 128;

constexpr Duration kOverflowReopenInterval = std::chrono::milliseconds(10);

}  // namespace

UdpSocket::UdpSocket(EventLoop& loop, Descriptor socket, Callback on_packet, Callback on_refused)
    : local_(get_local_address(socket.get())),
      on_packet_(std::move(on_packet)),
      on_refused_(std::move(on_refused)),
      watcher_(loop, std::move(socket), [this] { handle_readable(); }),
      overflow_socket_(open_socket(local_, SOCK_DGRAM)) {
  set_socket_option(watcher_.get_descriptor(), SOL_SOCKET, SO_RCVBUF, kBufferBytes);
  set_socket_option(watcher_.get_descriptor(), SOL_SOCKET, SO_SNDBUF, kBufferBytes);
  if (on_refused_) {
    set_socket_option(watcher_.get_descriptor(), IPPROTO_IP, IP_RECVERR, 1);
    if (!local_.is_v4())
      set_socket_option(watcher_.get_descriptor(), IPPROTO_IPV6, IPV6_RECVERR, 1);
  }
  for (std::size_t i = 0; i < kBatchSize; ++i) {
    ReceiveBuffer& buffer = buffers_[i];
    buffer.data = {buffer.bytes.data(), buffer.bytes.size()};
    headers_[i].msg_hdr = {.msg_name = &buffer.source,
                           .msg_namelen = sizeof buffer.source,
                           .msg_iov = &buffer.data,
                           .msg_iovlen = 1};
  }
}

void UdpSocket::restrict_destinations(const std::vector<Address>& addresses) {
  constexpr std::uint32_t kHeader = SKF_NET_OFF;
  std::vector<sock_filter> program;
  for (const Address& address : addresses) {
    // Each comparison that fails skips the rest of this address's instructions.
    std::uint8_t word_count = address.is_v4() ? 1 : 4;
    const auto compare = [&](std::uint32_t value) {
      program.push_back(
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, std::uint8_t(2 * word_count + 1)));
    };
    program.push_back(BPF_STMT(BPF_LD | BPF_B | BPF_ABS, kHeader));
    program.push_back(BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 4));
    compare(address.is_v4() ? 4 : 6);
    const std::uint32_t destination_end = kHeader + (address.is_v4() ? 20 : 40);
    while (word_count > 0) {
      const std::uint32_t remaining_bytes = 4 * word_count--;
      program.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, destination_end - remaining_bytes));
      compare(boost::endian::load_big_u32(&address.ip[address.ip.size() - remaining_bytes]));
    }
    program.push_back(BPF_STMT(BPF_RET | BPF_K, ~0U));
  }
  program.push_back(BPF_STMT(BPF_RET | BPF_K, 0));
  const sock_fprog filter{std::uint16_t(program.size()), program.data()};
  const int descriptor = watcher_.get_descriptor();
  socklen_t previous_length = 0;
  ::getsockopt(descriptor, SOL_SOCKET, SO_GET_FILTER, nullptr, &previous_length);
  ::setsockopt(descriptor, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
  if (previous_length != 0) return;
  // Discard what arrived between bind() and the first filter. Its senders retry.
  constexpr int kMaxDiscardCount = 4096;
  for (int count = 0; count < kMaxDiscardCount; ++count) {
    if (::recv(descriptor, nullptr, 0, MSG_DONTWAIT) < 0) break;
  }
}

// A packet awaiting ARP resolution counts against the send buffer for seconds. When many hosts
// fail at once the buffer fills, and packets to live hosts need an overflow socket.
bool UdpSocket::send_packet(const Address& to, ByteView packet) {
  const SocketAddress address(to, local_);
  const auto try_send = [&](int socket) {
    return ::sendto(socket, packet.data(), packet.size(), 0, address.get(), address.size()) >= 0;
  };
  for (int attempt = 0; attempt < kMaxSendAttempts; ++attempt) {
    if (try_send(watcher_.get_descriptor())) return true;
    if (errno == EAGAIN) break;
    has_queued_errors_ = true;
  }
  if (errno == EAGAIN && overflow_bound_ && try_send(overflow_socket_.get())) return true;
  if (errno == EAGAIN && reopen_overflow_socket() && try_send(overflow_socket_.get())) return true;
  ++counters_.send_error_count;
  counters_.last_send_error = errno;
  return false;
}

void UdpSocket::handle_readable() {
  // A wakeup without a datagram is for the error queue.
  if (!receive_packets(kBatchesPerIteration)) receive_errors();
}

bool UdpSocket::receive_packets(std::size_t max_batches) {
  bool has_received = false;
  int count = kBatchSize;
  while ((count == kBatchSize || count < 0) && max_batches-- > 0) {
    count =
        ::recvmmsg(watcher_.get_descriptor(), headers_.data(), kBatchSize, MSG_DONTWAIT, nullptr);
    if (count < 0 && errno == EAGAIN) break;
    (count < 0 ? has_queued_errors_ : has_received) = true;
    for (int i = 0; i < count; ++i) {
      const ReceiveBuffer& buffer = buffers_[i];
      on_packet_(to_address(reinterpret_cast<const sockaddr*>(&buffer.source)),
                 ByteView(buffer.bytes).first(headers_[i].msg_len));
    }
  }
  if (has_queued_errors_) receive_errors();
  return has_received;
}

void UdpSocket::receive_errors() {
  has_queued_errors_ = false;
  for (int i = 0; i < kMaxErrorsPerIteration; ++i) {
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(sock_extended_err) + sizeof(sockaddr_in6))>
        control;
    msghdr header = headers_[0].msg_hdr;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    const ssize_t size = ::recvmsg(watcher_.get_descriptor(), &header, MSG_ERRQUEUE | MSG_DONTWAIT);
    if (size < 0) return;
    sock_extended_err error{};
    if (const cmsghdr* first = CMSG_FIRSTHDR(&header))
      std::memcpy(&error, CMSG_DATA(first), sizeof error);
    if (error.ee_errno != ECONNREFUSED) continue;
    on_refused_(to_address(reinterpret_cast<const sockaddr*>(&buffers_[0].source)),
                ByteView(buffers_[0].bytes).first(size));
  }
}

bool UdpSocket::reopen_overflow_socket() {
  const Instant now = Instant::clock::now();
  if (now < next_reopen_time_) return false;
  next_reopen_time_ = now + kOverflowReopenInterval;
  if (std::exchange(overflow_bound_, false) || !overflow_socket_) {
    overflow_socket_.reset();  // close first, to free a descriptor
    overflow_socket_ = open_socket(local_, SOCK_DGRAM);
  }
  if (!overflow_socket_ || !bind_socket(overflow_socket_.get(), {.ip = local_.ip})) return false;
  set_socket_option(overflow_socket_.get(), SOL_SOCKET, SO_RCVBUF, 0);  // send-only
  set_socket_option(overflow_socket_.get(), SOL_SOCKET, SO_SNDBUF, kBufferBytes);
  ++counters_.overflow_socket_count;
  overflow_bound_ = true;
  return true;
}

}  // namespace rollcall::transport
