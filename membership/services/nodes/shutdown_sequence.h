#pragma once

#include <chrono>
#include <functional>

#include "membership/services/log.h"
#include "membership/services/nodes/node_view.h"

namespace rollcall::agent {

// The state machine that shuts down one agent or the whole cluster.
class ShutdownSequence {
 public:
  // The initiator retransmits its ShutdownRequest until all peers have left or the timeout expires.
  static constexpr Duration kRetransmitInterval = std::chrono::milliseconds(100);
  static constexpr Duration kClusterShutdownTimeout = std::chrono::milliseconds(1200);

  struct Callbacks {
    std::function<void()> broadcast_shutdown;
    std::function<void()> retransmit_recent;  // includes the ShutdownRequest
    std::function<void()> leave_cluster;
    std::function<void()> on_finished;
  };

  ShutdownSequence(const NodeView& nodes, Log& log, Callbacks callbacks);

  void start_leave(const std::string& reason, Instant now);
  void start_cluster_shutdown(Instant now);
  void handle_shutdown_request(const std::string& sender, Instant now);

  [[nodiscard]] Instant get_next_deadline() const;
  void run_timers(Instant now);

  [[nodiscard]] bool is_in_progress() const { return stage_ != Stage::kIdle; }
  [[nodiscard]] bool is_cluster_shutdown() const { return is_cluster_shutdown_; }

 private:
  enum class Stage : std::uint8_t { kIdle, kAwaitingPeers, kLingering, kFinished };

  const NodeView& nodes_;
  Log& log_;
  Callbacks callbacks_;
  Stage stage_ = Stage::kIdle;
  bool is_cluster_shutdown_ = false;
  Instant next_step_ = kNever;
  Instant stage_deadline_;
};

}  // namespace rollcall::agent
