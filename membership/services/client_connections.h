#pragma once

#include <cstddef>
#include <cstdint>

#include "codec/base/bytes.h"

namespace rollcall::agent {

// Identifies a connection to the local socket. Never reused.
using ClientId = std::uint64_t;

inline constexpr int kNoDescriptor = -1;

// The connections to the local socket. No method blocks or invokes a callback, and all ignore a
// disconnected client.
class ClientConnections {
 public:
  // See is_over_limit.
  static constexpr std::size_t kQuotaBytes = std::size_t{1} << 20;
  static constexpr std::size_t kMaxBacklogBytes = std::size_t{32} << 20;
  static constexpr std::size_t kMaxTotalBacklogBytes = std::size_t{64} << 20;

  virtual ~ClientConnections() = default;

  virtual void send_message(ClientId client, ByteView message, int descriptor) = 0;
  // Requests a ClientDrained event once the client's send queue is empty.
  virtual void notify_when_drained(ClientId client) = 0;
  // No ClientDisconnected event follows.
  virtual void close_connection(ClientId client) = 0;

  [[nodiscard]] virtual std::size_t get_queued_bytes(ClientId client) const = 0;
  [[nodiscard]] virtual std::size_t get_queued_bytes() const = 0;

  // Whether the client's backlog is too large to queue another response.
  [[nodiscard]] bool is_over_limit(ClientId client) const {
    const std::size_t backlog = get_queued_bytes(client);
    return backlog >= kMaxBacklogBytes ||
           (backlog >= kQuotaBytes && get_queued_bytes() >= kMaxTotalBacklogBytes);
  }
};

}  // namespace rollcall::agent
