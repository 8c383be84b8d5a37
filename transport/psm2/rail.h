#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "codec/base/bytes.h"
#include "codec/base/node_record.h"
#include "transport/os/event_loop.h"
#include "transport/psm2/options.h"
#include "transport/psm2/route_table.h"
#include "transport/psm2/supervisor.h"

namespace rollcall::transport {

// Sends packets of at most kMaxDatagramBytes as PSM2 active messages, through a supervised
// rollcall-psm2 process. Like UDP it may drop packets. No method blocks on that process. See
// docs/psm2.md.
class Psm2Rail {
 public:
  struct Callbacks {
    std::function<void(ByteView packet)> on_packet;
    // Reports the start-up result, in every mode, and then each change. Log each call.
    std::function<void(const Psm2Status& status)> on_status_change;
    // Connecting to `peer` failed, or it stopped returning credits. Called once per outage.
    std::function<void(const Psm2Endpoint& peer, const std::string& reason)> on_peer_dropped;
  };

  struct Counters {
    std::uint64_t helper_start_count = 0;
    std::uint64_t no_credit_count = 0;
    std::uint64_t connection_count = 0;  // current, not cumulative
    bool uses_timed_polling = false;
  };

  // Never throws. Starts no process if there is no adapter.
  Psm2Rail(EventLoop& loop, Psm2Options options, Callbacks callbacks);

  // Returns false if there is no rail, no connection or no credit.
  bool send_packet(const Psm2Endpoint& to, ByteView packet);
  // For a copy of a packet that was sent by UDP: may delay it briefly, to leave UDP the CPU.
  bool send_redundant_packet(const Psm2Endpoint& to, ByteView packet);
  // Call only for a `peer` that has just responded. Idempotent and cheap.
  void connect_peer(const Psm2Endpoint& peer);
  // Call when the process that owned `peer` has exited.
  void release_peer(const Psm2Endpoint& peer);
  // Delivers and counts the packets that the helper has received. No system call if there are none.
  std::size_t drain_packets();

  [[nodiscard]] const Psm2Status& get_status() const { return supervisor_.get_status(); }
  [[nodiscard]] Counters get_counters() const;

 private:
  bool queue_packet(const Psm2Endpoint& to, ByteView packet);
  void handle_status_change();
  void poll_ring();
  void wake_helper();

  Callbacks callbacks_;
  bool busy_polling_;
  Timer poll_timer_;
  // Deferred, so that this iteration's UDP packets go first and one wakeup covers a fan-out.
  Timer wakeup_timer_;
  psm2::Supervisor supervisor_;
  std::optional<psm2::RouteTable> routes_;  // of the active helper
  std::uint64_t no_credit_count_ = 0;
  Instant last_receive_time_;
};

}  // namespace rollcall::transport
