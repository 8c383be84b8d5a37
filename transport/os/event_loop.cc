#include "transport/os/event_loop.h"

#include <poll.h>
#include <sys/epoll.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <cstdint>
#include <optional>
#include <utility>

namespace rollcall::transport {

using ErrorCode = boost::system::error_code;

namespace {

// Tested beforehand, because Asio leaks its state for each descriptor that epoll_ctl rejects.
bool are_watches_exhausted(int descriptor) {
  const Descriptor epoll_set(::epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{};
  return ::epoll_ctl(epoll_set.get(), EPOLL_CTL_ADD, descriptor, &event) != 0 && errno == ENOSPC;
}

}  // namespace

// Each pending wait shares ownership of State, so a callback may destroy its watcher or timer.

struct DescriptorWatcher::State : std::enable_shared_from_this<State> {
  using Stream = boost::asio::posix::basic_stream_descriptor<EventLoop::executor_type>;

  State(EventLoop& loop, std::function<void()> callback)
      : stream(loop), on_readable(std::move(callback)) {}

  // Asio re-arms the descriptor for each wait, which makes it level-triggered.
  void await_readable() {
    if (paused || !stream.is_open() || std::exchange(wait_pending, true)) return;
    stream.async_wait(Stream::wait_read, [self = shared_from_this()](ErrorCode error) {
      self->wait_pending = false;
      if (error || self->paused || !self->stream.is_open()) return;
      self->on_readable();
      self->await_readable();
    });
  }

  void await_writable() {
    if (!on_writable || !stream.is_open()) return;
    stream.async_wait(Stream::wait_write, [self = shared_from_this()](ErrorCode error) {
      if (!error && self->stream.is_open()) std::exchange(self->on_writable, nullptr)();
    });
  }

  // Moves `unwatched` into `stream`, unless no epoll watch is free.
  bool try_watch() {
    if (are_watches_exhausted(unwatched.get())) return false;
    ErrorCode error;
    stream.assign(unwatched.get(), error);
    if (error) return false;
    unwatched.release();
    await_readable();
    await_writable();
    return true;
  }

  void poll_descriptor() {
    const auto self = shared_from_this();
    if (try_watch()) return;
    poll_timer->schedule_after(kPollInterval);
    pollfd status{.fd = unwatched.get(), .events = POLLIN | POLLOUT};
    ::poll(&status, 1, 0);
    if (on_writable && (status.revents & ~POLLIN) != 0) std::exchange(on_writable, nullptr)();
    if (unwatched && !paused && (status.revents & ~POLLOUT) != 0) on_readable();
  }

  Stream stream;
  Descriptor unwatched;
  std::optional<Timer> poll_timer;
  std::function<void()> on_readable;
  std::function<void()> on_writable;
  bool wait_pending = false;
  bool paused = false;
};

DescriptorWatcher::DescriptorWatcher(EventLoop& loop, Descriptor descriptor,
                                     std::function<void()> on_readable)
    : state_(std::make_shared<State>(loop, std::move(on_readable))) {
  state_->unwatched = std::move(descriptor);
  if (state_->try_watch()) return;
  state_->poll_timer.emplace(loop, [state = state_.get()] { state->poll_descriptor(); });
  state_->poll_timer->schedule_now();
}

DescriptorWatcher::~DescriptorWatcher() {
  ErrorCode ignored;
  state_->stream.close(ignored);
  state_->unwatched.reset();
  state_->poll_timer.reset();
}

int DescriptorWatcher::get_descriptor() const {
  return is_polled() ? state_->unwatched.get() : state_->stream.native_handle();
}

bool DescriptorWatcher::is_polled() const { return bool(state_->unwatched); }

void DescriptorWatcher::notify_when_writable(std::function<void()> on_writable) {
  if (state_->on_writable) return;
  state_->on_writable = std::move(on_writable);
  state_->await_writable();
}

void DescriptorWatcher::pause_reading() { state_->paused = true; }

void DescriptorWatcher::resume_reading() {
  state_->paused = false;
  state_->await_readable();
}

struct Timer::State {
  using Clock = Instant::clock;

  State(EventLoop& loop, std::function<void()> callback)
      : timer(loop), on_expiry(std::move(callback)) {}

  void handle_expiry(std::uint64_t scheduled_sequence) {
    if (scheduled_sequence != sequence) return;
    deadline = kNever;
    on_expiry();
  }

  boost::asio::basic_waitable_timer<Clock, boost::asio::wait_traits<Clock>,
                                    EventLoop::executor_type>
      timer;
  std::function<void()> on_expiry;
  Instant deadline = kNever;
  std::uint64_t sequence = 0;  // incremented to invalidate pending waits
};

Timer::Timer(EventLoop& loop, std::function<void()> on_expiry)
    : state_(std::make_shared<State>(loop, std::move(on_expiry))) {}

Timer::~Timer() { cancel(); }

void Timer::schedule_at(Instant deadline) {
  if (deadline >= state_->deadline) return;
  state_->deadline = deadline;
  state_->timer.expires_at(deadline);
  state_->timer.async_wait([state = state_, scheduled_sequence = ++state_->sequence](ErrorCode) {
    state->handle_expiry(scheduled_sequence);
  });
}

void Timer::schedule_now() {
  if (std::exchange(state_->deadline, Instant::min()) == Instant::min()) return;
  state_->timer.cancel();
  boost::asio::post(state_->timer.get_executor(),
                    [state = state_, scheduled_sequence = ++state_->sequence] {
                      state->handle_expiry(scheduled_sequence);
                    });
}

void Timer::cancel() {
  ++state_->sequence;
  state_->deadline = kNever;
  state_->timer.cancel();
}

}  // namespace rollcall::transport
