#pragma once

#include <functional>
#include <optional>

#include "membership/agent/sidecar.h"
#include "membership/services/nodes/node_view.h"
#include "transport/os/event_loop.h"

namespace rollcall::agent {

// Runs a Sidecar on the real clock: timestamps each input, and wakes the loop at the next deadline.
class Driver {
 public:
  // `drain_sockets` delivers all packets that are queued in the sockets.
  Driver(transport::EventLoop& loop, std::function<void()> drain_sockets);

  // Runs the loop until it is stopped.
  void run_loop();

  // Calls `action(engine, now)` inside Sidecar::run_action.
  void call_engine(const auto& action) {
    const Instant now = Instant::clock::now();
    sidecar->run_action(now, [&](swim::Engine& engine) { action(engine, now); });
  }
  void send_event(Event event) { sidecar->handle_event(std::move(event), Instant::clock::now()); }
  [[nodiscard]] const LagHistogram& get_lag() const { return lag_; }

  std::optional<Sidecar> sidecar;   // constructed before the loop runs
  const NodeView* nodes = nullptr;  // likewise

 private:
  void handle_deadline();

  transport::EventLoop& loop_;
  std::function<void()> drain_sockets_;
  transport::Timer timer_;
  Instant awaited_deadline_ = kNever;  // kNever just after advancing
  Instant trim_at_;
  LagHistogram lag_;
};

}  // namespace rollcall::agent
