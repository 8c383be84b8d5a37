#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "codec/base/bytes.h"

struct psm2_ep;
struct psm2_epaddr;

namespace rollcall::psm2 {

// Wraps all libpsm2 calls. Any of them may spin, abort or crash. The endpoint is never closed:
// closing blocks on dead peers, and only process exit frees all resources.
class Endpoint {
 public:
  using Connection = psm2_epaddr*;

  // Called from poll_progress(), connect_peer() and send_message(), and must not call them.
  struct Callbacks {
    std::function<void(ByteView message)> on_message;
    // `peer` has acknowledged one message.
    std::function<void(std::uint64_t peer)> on_credit;
  };

  // A negative `unit` means the shared-memory device. Throws std::runtime_error, after which the
  // library must not be called again.
  Endpoint(int unit, Callbacks callbacks);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  [[nodiscard]] std::uint64_t get_id() const { return id_; }
  [[nodiscard]] std::size_t get_max_message_bytes() const { return max_message_bytes_; }

  // Spins until `peer` polls, for at most 2 s. Returns null on failure.
  Connection connect_peer(std::uint64_t peer);
  // Spins if the peer's queue or this endpoint's send slots are full.
  // On the shared-memory device, `wake_on_credit` makes the peer wake this helper with its reply.
  void send_message(Connection connection, std::uint64_t peer, ByteView message,
                    bool wake_on_credit);
  // Returns whether a packet or a timer was processed.
  bool poll_progress();

 private:
  struct Handlers;

  Callbacks callbacks_;
  psm2_ep* endpoint_ = nullptr;
  std::uint64_t id_ = 0;
  std::size_t max_message_bytes_ = 0;
  bool is_shared_memory_;
  int message_handler_ = 0;
  int credit_handler_ = 0;
};

}  // namespace rollcall::psm2
