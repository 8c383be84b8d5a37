#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "codec/base/address.h"
#include "codec/base/link.h"
#include "codec/base/time.h"
#include "transport/os/event_loop.h"

namespace rollcall::transport {

// Checks whether a remote host's kernel responds, using a new TCP connection for each check.
class HostChecker {
 public:
  // Beyond this many pending checks, the oldest is cancelled.
  static constexpr std::size_t kMaxPendingChecks = 512;

  using Callback = std::function<void(const Address& target, HostCheckResult result)>;

  // Checks use the IP address of `local` as their source.
  HostChecker(EventLoop& loop, const Address& local, Callback on_result);

  // Reports at most one result. A timeout or a local failure reports none.
  void start_check(const Address& to, Duration timeout);
  // Delivers the available results. Makes no system call if no check is pending.
  void drain_results();

  [[nodiscard]] std::size_t size() const { return checks_.size(); }

 private:
  using CheckId = std::uint64_t;
  struct PendingCheck {
    Address to;
    Instant deadline;
    Descriptor socket;
    bool is_watched;  // false if no epoll watch was free
  };

  Descriptor acquire_socket();
  void report_result(CheckId check_id);
  void expire_checks();
  void remove_check(CheckId check_id);
  void recycle_socket(Descriptor socket);

  std::map<CheckId, PendingCheck> checks_;  // oldest first
  Address local_;
  Callback on_result_;
  CheckId last_check_id_ = 0;
  std::vector<Descriptor> spare_sockets_;
  DescriptorWatcher epoll_watcher_;  // a separate set, so one system call polls all checks
  Timer expiry_timer_;
};

}  // namespace rollcall::transport
