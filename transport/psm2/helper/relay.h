#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <unordered_map>

#include "codec/base/bytes.h"
#include "codec/base/time.h"
#include "transport/os/descriptor.h"
#include "transport/os/frames.h"
#include "transport/psm2/channel.h"
#include "transport/psm2/helper/endpoint.h"

namespace rollcall::psm2 {

// Relays packets between the agent's channel and the endpoint. Packets for one peer are batched
// into active messages. Each message consumes a credit that the peer returns, since libpsm2 spins
// indefinitely once its queues are full.
class Relay {
 public:
  // Opens the endpoint. This and poll_once() throw std::runtime_error.
  explicit Relay(Channel& channel);

  [[nodiscard]] std::uint64_t get_id() const { return endpoint_.get_id(); }

  struct Activity {
    bool has_progressed = false;    // libpsm2 processed a packet
    bool has_pending_work = false;  // call again without sleeping
  };
  Activity poll_once(Instant now);

 private:
  struct Peer {
    Endpoint::Connection connection = nullptr;
    int unacked_count = 0;  // messages
    bool connect_timed_out = false;
  };

  struct Route {
    ConnectRequest request;  // with id 0 if the route is free
    RouteState state = RouteState::kConnecting;
    Peer* peer = nullptr;
    std::deque<Bytes> backlog;  // one message each
    Instant last_progress;
  };

  // Runs from a local peer's death until both of this endpoint's queues have delivered a message.
  struct HealthCheck {
    bool message_received = false;
    bool credit_received = false;
    Instant start_time;
  };

  void handle_command(RingBuffer::Header header, ByteView body, Instant now);
  void handle_message(ByteView message);
  void notify_agent();
  void handle_credit(std::uint64_t id);
  void connect_route(Route& route);
  void flush_route(Route& route, Instant now);
  void publish_state(Route& route, RouteState state);
  bool is_sweep_due(Instant now);
  void sweep_segments(Instant now);
  void update_health_check(bool peer_died, Instant now);
  void check_leaked_credits();
  [[nodiscard]] bool is_on_adapter() const { return channel_.unit >= 0; }

  Channel& channel_;
  Endpoint endpoint_;
  Descriptor segment_lock_;
  transport::FrameReader frames_{kMaxDatagramBytes};
  std::unordered_map<std::uint64_t, Peer> peers_;
  std::array<Route, kMaxRoutes> routes_;
  int unacked_count_ = 0;
  std::uint64_t pending_routes_ = 0;  // one bit per route with a pending connect or a backlog
  Activity activity_;
  bool is_connecting_ = false;
  std::size_t relayed_bytes_ = 0;  // in this iteration, in both directions
  Instant spin_until_;
  bool notify_pending_ = false;  // packets were pushed since the last wakeup
  Instant next_check_;
  Instant last_sweep_;
  Instant last_peer_change_;  // a route was released, or a segment was created or removed
  std::filesystem::file_time_type shm_directory_time_;
  std::optional<HealthCheck> health_check_;
};

}  // namespace rollcall::psm2
