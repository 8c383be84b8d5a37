#include "transport/ip/host_checker.h"

#include <poll.h>
#include <sys/epoll.h>

#include <array>
#include <cerrno>
#include <utility>

#include "transport/ip/socket.h"
#include "transport/os/descriptor_set.h"

namespace rollcall::transport {
namespace {

// Sockets are preallocated and reused. Otherwise, on descriptor exhaustion, a stalled peer would be
// reported as unreachable.
constexpr std::size_t kSpareSocketCount = 8;
constexpr int kBatchSize = 64;

}  // namespace

HostChecker::HostChecker(EventLoop& loop, const Address& local, Callback on_result)
    : local_(local),
      on_result_(std::move(on_result)),
      epoll_watcher_(loop, create_epoll_set("host checks"), [this] { drain_results(); }),
      expiry_timer_(loop, [this] { expire_checks(); }) {
  for (std::size_t i = 0; i < kSpareSocketCount; ++i) {
    if (Descriptor socket = open_client_socket(local_)) spare_sockets_.push_back(std::move(socket));
  }
}

void HostChecker::start_check(const Address& to, Duration timeout) {
  Descriptor socket = acquire_socket();
  if (!socket) return;
  const CheckId check_id = ++last_check_id_;
  epoll_event event{.events = EPOLLOUT, .data = {.u64 = check_id}};
  if (!start_connect(socket.get(), to, local_)) return recycle_socket(std::move(socket));
  const bool is_watched =
      ::epoll_ctl(epoll_watcher_.get_descriptor(), EPOLL_CTL_ADD, socket.get(), &event) == 0;
  const Instant deadline = Instant::clock::now() + timeout;
  checks_.emplace(check_id, PendingCheck{to, deadline, std::move(socket), is_watched});
  expiry_timer_.schedule_at(deadline);
}

void HostChecker::drain_results() {
  std::array<epoll_event, kBatchSize> events{};
  int count = kBatchSize;
  for (std::size_t event_count = 0;
       count == kBatchSize && event_count < kMaxPendingChecks && !checks_.empty();
       event_count += kBatchSize) {
    count = ::epoll_wait(epoll_watcher_.get_descriptor(), events.data(), kBatchSize, 0);
    for (int i = 0; i < count; ++i) report_result(events[i].data.u64);
  }
  std::vector<CheckId> finished;
  for (const auto& [check_id, check] : checks_) {
    pollfd status{.fd = check.socket.get(), .events = POLLOUT};
    if (!check.is_watched && ::poll(&status, 1, 0) > 0) finished.push_back(check_id);
  }
  for (const CheckId check_id : finished) report_result(check_id);
}

Descriptor HostChecker::acquire_socket() {
  if (spare_sockets_.empty()) {
    if (checks_.size() < kMaxPendingChecks) {
      if (Descriptor socket = open_client_socket(local_)) return socket;
    }
    if (!checks_.empty()) remove_check(checks_.begin()->first);
    if (spare_sockets_.empty()) return {};
  }
  Descriptor socket = std::move(spare_sockets_.back());
  spare_sockets_.pop_back();
  return socket;
}

void HostChecker::report_result(CheckId check_id) {
  const auto found = checks_.find(check_id);
  if (found == checks_.end()) return;
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(found->second.socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  const Address target = found->second.to;
  remove_check(check_id);
  if (error == ECONNREFUSED) {
    on_result_(target, HostCheckResult::kRefused);
  } else if (error == 0 || error == ECONNRESET || error == EPIPE) {  // handshake completed
    on_result_(target, HostCheckResult::kAccepted);
  }
}

void HostChecker::expire_checks() {
  drain_results();  // after a process pause, results that arrived in time are still queued
  const Instant now = Instant::clock::now();
  Instant next_deadline = kNever;
  for (auto next = checks_.begin(); next != checks_.end();) {
    const auto& [check_id, check] = *next++;
    if (check.deadline > now) next_deadline = std::min(next_deadline, check.deadline);
    if (check.deadline <= now) remove_check(check_id);
  }
  expiry_timer_.schedule_at(next_deadline);
}

void HostChecker::remove_check(CheckId check_id) {
  PendingCheck check = std::move(checks_.extract(check_id).mapped());
  ::epoll_ctl(epoll_watcher_.get_descriptor(), EPOLL_CTL_DEL, check.socket.get(), nullptr);
  recycle_socket(std::move(check.socket));
}

// Connecting to AF_UNSPEC resets the connection, so neither host keeps any TCP state.
void HostChecker::recycle_socket(Descriptor socket) {
  const sockaddr unspecified_address{.sa_family = AF_UNSPEC};
  if (::connect(socket.get(), &unspecified_address, sizeof unspecified_address) == 0 &&
      spare_sockets_.size() < kSpareSocketCount) {
    spare_sockets_.push_back(std::move(socket));
  }
}

}  // namespace rollcall::transport
