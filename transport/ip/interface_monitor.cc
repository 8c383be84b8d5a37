#include "transport/ip/interface_monitor.h"

// Include the libc header first, or the kernel header declares conflicting names.
#include <net/if.h>
//
#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

namespace rollcall::transport {
namespace {

constexpr int kMaxNotificationsPerIteration = 64;
constexpr Duration kRetryInterval = std::chrono::milliseconds(200);

}  // namespace

InterfaceMonitor::InterfaceMonitor(EventLoop& loop, std::function<void()> on_change)
    : on_change_(std::move(on_change)), retry_timer_(loop, [this] { read_notifications(); }) {
  Descriptor socket(::socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) == 0)
    watcher_.emplace(loop, std::move(socket), [this] { read_notifications(); });
  reload_addresses();
}

// Carrier is read from the notification, since getifaddrs() needs a free descriptor.
void InterfaceMonitor::read_notifications() {
  const std::vector<InterfaceAddress> previous = addresses_;
  for (int i = 0; i < kMaxNotificationsPerIteration; ++i) {
    struct {
      nlmsghdr header;
      ifinfomsg link;
    } notification{};  // one per datagram; the attributes are truncated
    if (::recv(watcher_->get_descriptor(), &notification, sizeof notification, 0) < 0) {
      if (errno != ENOBUFS) break;
      // Notifications were lost, and the queued ones are stale.
      while (::recv(watcher_->get_descriptor(), nullptr, 0, 0) >= 0) continue;
      needs_reload_ = true;
    } else if (notification.header.nlmsg_type != RTM_NEWLINK) {
      needs_reload_ = true;
    } else if (notification.link.ifi_family == AF_UNSPEC) {
      for (InterfaceAddress& entry : addresses_) {
        if (int(entry.index) == notification.link.ifi_index)
          entry.running = (notification.link.ifi_flags & IFF_LOWER_UP) != 0;
      }
    }
  }
  if (needs_reload_) reload_addresses();
  if (addresses_ != previous) on_change_();
}

void InterfaceMonitor::reload_addresses() {
  auto addresses = list_interface_addresses();
  needs_reload_ = !addresses;
  if (addresses) addresses_ = std::move(*addresses);
  if (needs_reload_ && watcher_) retry_timer_.schedule_after(kRetryInterval);
}

}  // namespace rollcall::transport
