#include "membership/client/core/subscription.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "transport/os/clock.h"

namespace rollcall::client {
namespace {

using local::Event;
using local::EventType;

int check_syscall(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "cannot subscribe");
  return result;
}

void add_to_poller(const CheckedDescriptor& poller, int descriptor) {
  epoll_event interest{.events = EPOLLIN};
  const int result = ::epoll_ctl(poller.get(), EPOLL_CTL_ADD, descriptor, &interest);
  if (errno != EEXIST) check_syscall(result);
}

}  // namespace

Subscription::Subscription(std::string socket, local::Subscribe request)
    : socket_(std::move(socket)), request_(request) {
  ensure_poller();
  try_connect();
}

// Creates poller_ and timer_, at first and again after the program has closed them.
void Subscription::ensure_poller() {
  const bool has_poller = poller_.get() >= 0;
  const bool has_timer = timer_.get() >= 0;
  if (has_poller && has_timer) return;
  const auto adopt = [](int result) {
    return CheckedDescriptor(Descriptor(check_syscall(result)));
  };
  if (!has_poller) poller_ = adopt(::epoll_create1(EPOLL_CLOEXEC));
  if (!has_timer) timer_ = adopt(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  add_to_poller(poller_, timer_.get());
  if (connection_) add_to_poller(poller_, connection_->get_descriptor());
  set_timer(std::exchange(timer_deadline_, kNever));
}

// A delay of 0 disarms the timer. Setting it also clears any unread expiration.
void Subscription::set_timer(Instant deadline) {
  if (std::exchange(timer_deadline_, deadline) == deadline) return;
  const std::int64_t delay =
      deadline == kNever ? 0 : std::max(deadline - Instant::clock::now(), Duration(1)).count();
  const itimerspec setting{
      .it_value = {.tv_sec = delay / std::nano::den, .tv_nsec = delay % std::nano::den}};
  ::timerfd_settime(timer_.get(), 0, &setting, nullptr);
}

void Subscription::schedule_wakeup(Instant deadline) {
  if (connection_) set_timer(deadline);
}

void Subscription::try_connect() {
  set_timer(make_deadline(kRetryInterval));
  auto connection = Connection::try_connect(socket_);
  if (!connection) {
    failure_reason_ = connection.error().what();
    return;
  }
  if (last_delivery_ == LastDelivery::kAgentLost) connection->send_request(local::GetStatus{});
  connection->send_request(request_);
  add_to_poller(poller_, connection->get_descriptor());
  connection_ = std::move(*connection);
  set_timer(kNever);
}

void Subscription::handle_disconnect(const Error& error) {
  // close() is insufficient: a forked child may also hold the socket.
  ::epoll_ctl(poller_.get(), EPOLL_CTL_DEL, connection_->get_descriptor(), nullptr);
  connection_.reset();
  failure_reason_ = error.what();
  set_timer(make_deadline(kRetryInterval));
  // An error response also yields kAgentLost, for readers that have no error channel.
  const bool refused = error.get_kind() == Error::Kind::kRefused;
  if (last_delivery_ == LastDelivery::kEvent ||
      (last_delivery_ == LastDelivery::kNone && refused)) {
    last_delivery_ = LastDelivery::kAgentLost;
    ready_.push_back({.time = get_wall_time(), .type = EventType::kAgentLost});
  }
  if (refused) throw error;
}

void Subscription::enqueue_events(local::Response response) {
  if (const auto* status = std::get_if<local::StatusReport>(&response)) {
    agent_.stall_after = status->timers.stall_after;
    return;
  }
  last_delivery_ = LastDelivery::kEvent;
  if (auto* event = std::get_if<Event>(&response)) {
    ready_.push_back(std::move(*event));
  } else if (auto* chunk = std::get_if<local::ViewChunk>(&response)) {
    const local::WallTime time = get_wall_time();
    for (local::Member& member : chunk->members) {
      EventType type = local::get_transition_event(State::kMissing, member.status.state);
      if (member.status.state == State::kSuspect) {
        ready_.push_back(
            {.time = time, .type = std::exchange(type, EventType::kSuspect), .member = member});
      }
      ready_.push_back({.time = time, .type = type, .member = std::move(member)});
    }
  } else if (auto* synced = std::get_if<local::Synced>(&response)) {
    const local::WallTime time = get_wall_time();
    agent_.node = std::move(synced->node);
    if (synced->isolated) ready_.push_back({.time = time, .type = EventType::kIsolated});
    ready_.push_back({.time = time, .type = EventType::kSynced});
  }
}

std::optional<Event> Subscription::next_event(std::optional<Instant> deadline) {
  while (ready_.empty()) {
    if (!connection_) {
      if (!deadline || !wait_for_descriptor(timer_, POLLIN, *deadline)) break;
      ensure_poller();
      try_connect();
      continue;
    }
    try {
      std::optional<local::Response> response = connection_->receive_response(deadline);
      if (!response) break;
      enqueue_events(std::move(*response));
    } catch (const Error& error) {
      handle_disconnect(error);
    }
  }
  if (ready_.empty() && deadline) ensure_poller();
  return pop_event(ready_);
}

}  // namespace rollcall::client
