#pragma once

#include <functional>

#include "codec/base/state.h"
#include "transport/os/event_loop.h"
#include "transport/psm2/adapter.h"

namespace rollcall::transport {

// Polls the Omni-Path port state in sysfs, which has no notifications, once a second; never if
// there is no adapter at start-up. It uses no context, so it also runs with the rail off.
class PortMonitor {
 public:
  // `on_change` reports changes only: call get_state() for the initial state.
  PortMonitor(EventLoop& loop, std::function<void(PortState state)> on_change);

  [[nodiscard]] PortState get_state() const { return adapter_.port; }

 private:
  void poll_state();

  std::function<void(PortState)> on_change_;
  psm2::Adapter adapter_{.port = PortState::kNoAdapter};
  Timer timer_;
};

}  // namespace rollcall::transport
