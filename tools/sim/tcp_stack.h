#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>

#include "codec/base/bytes.h"
#include "codec/base/link.h"
#include "tools/sim/event_scheduler.h"
#include "tools/sim/simulated_network.h"

namespace rollcall::sim {

// The hosts' TCP stacks: links with Linux's retransmission timeouts, and replies to host checks.
// They keep running while a process is paused.
class TcpStack {
 public:
  // The process that listens on a host.
  class SocketHandler {
   public:
    virtual ~SocketHandler() = default;
    virtual void on_link_packet(LinkId link, Bytes packet) = 0;
    virtual void on_link_ended(LinkId link, LinkCloseReason end_reason) = 0;
    virtual void on_host_answered(const Address& checked_address, HostCheckResult answer) = 0;
  };

  TcpStack(EventScheduler& scheduler, SimulatedNetwork& network)
      : scheduler_(scheduler), network_(network), hosts_(network.ports.size()) {}

  void attach_process(HostId host, SocketHandler& socket);
  // Called on process exit. If `host` still has power, its kernel closes the links.
  void detach_process(HostId host);

  // Keeps the listener open for `duration` after the links close, as in an exiting process.
  void keep_listening(HostId host, Duration duration) {
    hosts_[host].listens_until = scheduler_.get_now() + duration;
  }

  // Closes the links that `host` accepted, as the exit of a proxy in front of it does.
  void close_accepted_links(HostId host);

  LinkId open_link(HostId from, const Address& to);
  void send_packet(HostId from, LinkId link, ByteView packet);
  void close_link(HostId from, LinkId link);
  // Resets the link, as the transport does after a rejected packet.
  void abort_link(HostId from, LinkId id);
  void check_host(HostId from, const Address& to, Duration timeout);

 private:
  struct Endpoint {
    HostId host = 0;
    std::deque<Bytes> send_queue;  // an empty packet represents a FIN
    Instant last_arrival;
    int retry_count = 0;
  };
  struct Link {
    LinkId id;
    Address address;  // that the initiator connected to
    Address source;
    std::array<Endpoint, 2> endpoints;  // the initiator is at index 0
    bool established = false;
  };
  using LinkPtr = std::shared_ptr<Link>;

  struct HostState {
    SocketHandler* socket = nullptr;
    std::uint64_t process_epoch = 0;
    Instant listens_until;
    std::map<LinkId, LinkPtr> links;
  };

  [[nodiscard]] HostCheckResult get_host_answer(HostId from, HostId host,
                                                const Address& address) const;
  void connect_link(const LinkPtr& link, const Address& to);
  void send_reset(HostId from, HostId to, LinkId link);
  void transmit_queue(const LinkPtr& link, std::size_t side);
  void deliver_packet(const LinkPtr& link, std::size_t side, Bytes packet);
  void end_link(HostId host, LinkId link, LinkCloseReason end_reason);

  EventScheduler& scheduler_;
  SimulatedNetwork& network_;
  std::vector<HostState> hosts_;
  LinkId last_link_ = kNoLink;
};

}  // namespace rollcall::sim
