#include "transport/ip/link_manager.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <utility>

#include "codec/base/node_record.h"
#include "transport/ip/socket.h"

namespace rollcall::transport {
namespace {

// Keepalive only cleans up links to dead hosts; heartbeats detect the failure.
constexpr int kKeepaliveIdleSeconds = 60;
constexpr int kKeepaliveIntervalSeconds = 10;
constexpr int kUserTimeoutMilliseconds = 120'000;
// Connects time out within seconds: a new one succeeds sooner than one in SYN backoff.
constexpr int kSynRetryCount = 2;

// Accepted sockets inherit these options from the listener.
void configure_socket(int socket) {
  set_socket_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_socket_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, kKeepaliveIdleSeconds);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, kKeepaliveIntervalSeconds);
  set_socket_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, kUserTimeoutMilliseconds);
}

}  // namespace

LinkManager::LinkManager(EventLoop& loop, Descriptor listener, Callbacks callbacks,
                         LinkLimits limits)
    : loop_(loop),
      local_(get_local_address(listener.get())),
      callbacks_(std::move(callbacks)),
      limits_(limits),
      acceptor_(loop, std::move(listener),
                [this](Descriptor socket) { handle_accept(std::move(socket)); }),
      expiry_timer_(loop, [this] { expire_unauthenticated(); }),
      report_timer_(loop, [this] { report_broken_links(); }) {
  configure_socket(acceptor_.get_descriptor());
}

LinkId LinkManager::open_link(const Address& to) {
  Descriptor socket = open_client_socket(local_);
  if (!socket) return kNoLink;
  configure_socket(socket.get());
  set_socket_option(socket.get(), IPPROTO_TCP, TCP_SYNCNT, kSynRetryCount);
  const LinkId link = ++last_link_id_;
  start_connect(socket.get(), to, local_) ? add_stream(link, std::move(socket)) : abort_link(link);
  return link;
}

void LinkManager::send_packet(LinkId link, ByteView packet) {
  const auto found = streams_.find(link);
  if (found == streams_.end()) return;
  FramedStream& stream = *found->second;
  stream.queue_message(packet);
  stream.flush_queue();
  if (stream.get_queued_bytes() > limits_.max_queued_bytes) abort_link(link);
}

void LinkManager::close_link(LinkId link) {
  if (const auto removed = streams_.extract(link)) removed.mapped()->close_socket();
  unauthenticated_.erase(link);
  authenticated_.erase(link);
  unreported_.erase(link);
}

void LinkManager::add_stream(LinkId link, Descriptor socket) {
  FramedStream::Callbacks callbacks{
      .on_message = [this, link](ByteView packet, auto&) { handle_packet(link, packet); },
      .on_end = [this, link](auto reason) { handle_stream_end(link, reason); }};
  streams_[link] =
      std::make_shared<FramedStream>(loop_, std::move(socket), kMaxDatagramBytes, callbacks);
}

void LinkManager::handle_accept(Descriptor socket) {
  // A socket filter on a TCP listener needs privileges.
  if (destinations_ &&
      !std::ranges::contains(*destinations_, get_local_address(socket.get()).ip, &Address::ip))
    return;
  if (unauthenticated_.size() >= limits_.max_unauthenticated)
    abort_link(unauthenticated_.begin()->first);
  const LinkId link = ++last_link_id_;
  add_stream(link, std::move(socket));
  expiry_timer_.schedule_at(unauthenticated_[link] =
                                Instant::clock::now() + limits_.authentication_timeout);
}

void LinkManager::expire_unauthenticated() {
  const Instant now = Instant::clock::now();
  while (!unauthenticated_.empty() && unauthenticated_.begin()->second <= now) {
    abort_link(unauthenticated_.begin()->first);
  }
  if (!unauthenticated_.empty()) expiry_timer_.schedule_at(unauthenticated_.begin()->second);
}

void LinkManager::handle_packet(LinkId link, ByteView packet) {
  if (!callbacks_.on_packet(link, packet)) {
    if (streams_.contains(link)) abort_link(link);
  } else if (unauthenticated_.erase(link) != 0) {
    if (authenticated_.size() >= limits_.max_authenticated) abort_link(*authenticated_.begin());
    authenticated_.insert(link);
  }
}

void LinkManager::handle_stream_end(LinkId link, FramedStream::EndReason reason) {
  using enum FramedStream::EndReason;
  if (reason == kBadFrame) return abort_link(link);
  // A process that exits with unread data resets the link. So do a firewall and another host at
  // the address, but in response to data, which is then still unacknowledged.
  int unacknowledged_bytes = -1;
  ::ioctl(streams_.at(link)->get_descriptor(), SIOCOUTQ, &unacknowledged_bytes);
  const bool is_closed = reason == kOrderly || unacknowledged_bytes == 0;
  const bool is_unauthenticated = unauthenticated_.contains(link);
  close_link(link);
  if (is_unauthenticated) return;
  callbacks_.on_close(link, is_closed ? LinkCloseReason::kClosed : LinkCloseReason::kBroken);
}

// Closes with RST, which leaves no TCP state and discards the queued data.
void LinkManager::abort_link(LinkId link) {
  if (const auto found = streams_.find(link); found != streams_.end()) {
    const linger zero_linger{.l_onoff = 1, .l_linger = 0};
    ::setsockopt(found->second->get_descriptor(), SOL_SOCKET, SO_LINGER, &zero_linger,
                 sizeof zero_linger);
  }
  const bool is_unauthenticated = unauthenticated_.contains(link);
  close_link(link);
  if (is_unauthenticated) {
    ++drop_count_;
  } else {
    unreported_.insert(link);
    report_timer_.schedule_now();
  }
}

// If `on_close` opens a link that fails, that failure is reported in a later loop iteration.
void LinkManager::report_broken_links() {
  const LinkId newest_link = last_link_id_;
  while (!unreported_.empty() && *unreported_.begin() <= newest_link) {
    callbacks_.on_close(unreported_.extract(unreported_.begin()).value(), LinkCloseReason::kBroken);
  }
}

}  // namespace rollcall::transport
