#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "transport/ip/interfaces.h"
#include "transport/os/event_loop.h"

namespace rollcall::transport {

// Tracks this host's addresses and their interfaces' carrier, through netlink notifications.
class InterfaceMonitor {
 public:
  // `on_change` is called after get_addresses() has changed.
  InterfaceMonitor(EventLoop& loop, std::function<void()> on_change);

  // In the order of list_interface_addresses().
  [[nodiscard]] const std::vector<InterfaceAddress>& get_addresses() const { return addresses_; }

 private:
  void read_notifications();
  void reload_addresses();

  std::function<void()> on_change_;
  std::vector<InterfaceAddress> addresses_;
  bool needs_reload_ = true;
  Timer retry_timer_;
  std::optional<DescriptorWatcher> watcher_;  // empty if netlink is unavailable
};

}  // namespace rollcall::transport
