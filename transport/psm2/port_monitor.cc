#include "transport/psm2/port_monitor.h"

#include <cerrno>
#include <chrono>
#include <utility>

namespace rollcall::transport {
namespace {

constexpr Duration kPollInterval = std::chrono::seconds(1);

}  // namespace

PortMonitor::PortMonitor(EventLoop& loop, std::function<void(PortState)> on_change)
    : on_change_(std::move(on_change)), timer_(loop, [this] { poll_state(); }) {
  if (const auto adapters = psm2::list_adapters(); !adapters.empty()) {
    adapter_ = adapters[0];
    timer_.schedule_after(kPollInterval);
  }
}

void PortMonitor::poll_state() {
  timer_.schedule_after(kPollInterval);
  errno = 0;
  const auto state = psm2::read_port_state(adapter_.directory, adapter_.port_number);
  if (!state && (errno == EMFILE || errno == ENFILE)) return;  // port state unknown
  const PortState old_state = adapter_.port;
  adapter_.port = state.value_or(PortState::kDown);
  if (adapter_.port != PortState::kActive) {
    // Another port may be active, or the adapter may have been renamed.
    if (const auto adapters = psm2::list_adapters(); !adapters.empty()) adapter_ = adapters[0];
  }
  if (adapter_.port != old_state) on_change_(adapter_.port);
}

}  // namespace rollcall::transport
