#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "codec/base/address.h"
#include "codec/base/bytes.h"
#include "codec/base/link.h"
#include "codec/base/time.h"
#include "transport/local/framed_stream.h"
#include "transport/os/acceptor.h"
#include "transport/os/descriptor.h"
#include "transport/os/event_loop.h"

namespace rollcall::transport {

struct LinkLimits {
  // Limit on accepted connections with no authentic packet yet. The oldest is evicted.
  std::size_t max_unauthenticated = 128;
  Duration authentication_timeout = std::chrono::seconds(5);
  // Limit on authenticated accepted connections. The oldest is evicted, and ends as kBroken.
  std::size_t max_authenticated = 256;
  // Per link, excluding the kernel's send buffer. A link that exceeds it ends as kBroken.
  std::size_t max_queued_bytes = 65'536;
};

// TCP connections between agents. They carry packets of at most kMaxDatagramBytes and are mostly
// idle: they detect crashes, since the kernel closes them when a process dies.
class LinkManager {
 public:
  struct Callbacks {
    // Returns whether the packet was authentic. If not, the link ends as kBroken.
    std::function<bool(LinkId link, ByteView packet)> on_packet;
    // Called after the last packet. Not called for an accepted link that never authenticated.
    std::function<void(LinkId link, LinkCloseReason reason)> on_close;
  };

  struct Counters {
    std::uint64_t unauthenticated_drop_count = 0;  // timeout, eviction or invalid frame
    std::uint64_t accept_error_count = 0;
  };

  // Outgoing links use the listener's IP address as their source.
  LinkManager(EventLoop& loop, Descriptor listener, Callbacks callbacks, LinkLimits limits = {});

  // From now on, connections to any other local IP address are closed on accept.
  void restrict_destinations(const std::vector<Address>& addresses) { destinations_ = addresses; }

  // Packets may be sent immediately. A failed connect, even a synchronous one, is reported through
  // `on_close`. Returns kNoLink if no socket can be opened.
  LinkId open_link(const Address& to);
  // On a connected link, `packet` is in the kernel on return and survives this process's exit.
  // send_packet() and close_link() ignore a link that has ended.
  void send_packet(LinkId link, ByteView packet);
  // Does not call `on_close`.
  void close_link(LinkId link);

  [[nodiscard]] std::size_t size() const { return streams_.size(); }
  [[nodiscard]] Counters get_counters() const { return {drop_count_, acceptor_.get_error_count()}; }

 private:
  void add_stream(LinkId link, Descriptor socket);
  void handle_accept(Descriptor socket);
  void expire_unauthenticated();
  void handle_packet(LinkId link, ByteView packet);
  void handle_stream_end(LinkId link, FramedStream::EndReason reason);
  void abort_link(LinkId link);
  void report_broken_links();

  std::map<LinkId, std::shared_ptr<FramedStream>> streams_;
  EventLoop& loop_;
  Address local_;
  Callbacks callbacks_;
  LinkLimits limits_;
  std::optional<std::vector<Address>> destinations_;
  std::uint64_t drop_count_ = 0;
  LinkId last_link_id_ = kNoLink;
  // Ids increase monotonically, so the first element of each container is the oldest.
  std::map<LinkId, Instant> unauthenticated_;  // authentication deadlines
  std::set<LinkId> authenticated_;
  std::set<LinkId> unreported_;
  Acceptor acceptor_;
  Timer expiry_timer_;
  Timer report_timer_;
};

}  // namespace rollcall::transport
