#include "tools/rollcall/config/systemd_notify.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <charconv>
#include <cstddef>
#include <memory>
#include <string_view>

#include "transport/os/descriptor.h"
#include "transport/os/environment.h"

namespace rollcall::config {
namespace {

// Zero unless the watchdog is enabled and WATCHDOG_PID is unset or this process.
std::chrono::microseconds get_watchdog_timeout() {
  const std::string_view watchdog_pid = get_env("WATCHDOG_PID");
  const std::string_view timeout = get_env("WATCHDOG_USEC");
  std::uint32_t microseconds = 0;
  if (watchdog_pid.empty() || watchdog_pid == std::to_string(getpid())) {
    const auto result = std::from_chars(timeout.begin(), timeout.end(), microseconds);
    if (result.ec == std::errc::result_out_of_range) microseconds = UINT32_MAX;
  }
  return std::chrono::microseconds(microseconds);
}

}  // namespace

void enable_systemd_notify(agent::Config& config) {
  const std::string_view path = get_env("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() > sizeof address.sun_path) return;
  path.copy(address.sun_path, path.size());
  if (path.starts_with('@')) address.sun_path[0] = '\0';
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());

  // Opened now, so that running out of descriptors later does not starve the watchdog.
  const auto sender =
      std::make_shared<Descriptor>(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto make_notifier = [=](std::string_view state) {
    return [=] {
      sendto(sender->get(), state.data(), state.size(), MSG_NOSIGNAL,
             reinterpret_cast<const sockaddr*>(&address), length);
    };
  };
  config.on_ready = make_notifier("READY=1");
  config.on_watchdog = make_notifier("WATCHDOG=1");
  config.watchdog_interval = get_watchdog_timeout() / 3;
}

}  // namespace rollcall::config
