#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "codec/base/bytes.h"
#include "codec/base/node_record.h"
#include "transport/psm2/channel.h"

namespace rollcall::psm2 {

// The agent's table of one helper's connections. Writes requests to the channel and reads their
// results; the caller must wake the helper. When all kMaxRoutes are in use, the least recently used
// route is evicted.
class RouteTable {
 public:
  // Limit on distinct peer ids in one helper's lifetime. Further ids are rejected.
  static constexpr std::size_t kMaxKnownPeers = 16'384;

  enum class SendResult : std::uint8_t { kQueued, kNoRoute, kNoCredit };

  RouteTable(Channel& channel, std::uint64_t local_id) : channel_(channel), local_id_(local_id) {}

  SendResult send_packet(const Psm2Endpoint& to, ByteView packet);
  // Returns whether a ConnectRequest was queued.
  bool connect_peer(const Psm2Endpoint& peer);
  void release_peer(const Psm2Endpoint& peer);

  // Call twice a second. Calls `on_dropped` once for each peer that has stopped working.
  void check_routes(
      const std::function<void(const Psm2Endpoint&, const std::string& reason)>& on_dropped);

  [[nodiscard]] std::size_t get_connection_count() const;

 private:
  struct Route {
    Psm2Endpoint peer;               // empty if the route is free
    std::string_view reject_reason;  // if set, no request is sent
    std::uint32_t sequence = 0;      // zero until a request is sent
    std::uint64_t sent_bytes = 0;
    std::uint64_t last_use = 0;
    int failed_check_count = 0;  // consecutive
  };

  Route* find_route(const Psm2Endpoint& peer);
  [[nodiscard]] std::uint16_t get_index(const Route& route) const;
  [[nodiscard]] RouteState get_state(const Route& route) const;
  std::string_view validate_peer(const Psm2Endpoint& peer);
  bool request_connect(Route& route);

  Channel& channel_;
  std::uint64_t local_id_;
  std::array<Route, kMaxRoutes> routes_;
  std::unordered_map<std::uint64_t, std::uint32_t> known_epochs_;  // by id
  std::uint32_t last_sequence_ = 0;
  std::uint64_t use_count_ = 0;
};

}  // namespace rollcall::psm2
