#pragma once

#include <functional>
#include <memory>

#include "codec/base/time.h"
#include "transport/os/descriptor.h"

namespace boost::asio {
class io_context;
}  // namespace boost::asio

namespace rollcall::transport {

// Every transport is confined to the thread that runs its loop, and is destroyed before the loop.
// Only the drain methods invoke callbacks synchronously. A callback may call any method except the
// drain methods and the destructor.
using EventLoop = boost::asio::io_context;

// Owns a non-blocking descriptor and reports its readiness. May be destroyed from its own
// callbacks; no callback runs after destruction.
//
// The limit on epoll watches is per user, so another program can exhaust it at any time. Until a
// watch is free, the descriptor is polled every kPollInterval.
class DescriptorWatcher {
 public:
  static constexpr Duration kPollInterval = std::chrono::milliseconds(20);

  // Level-triggered: `on_readable` is called while there is data, end of file or an error.
  DescriptorWatcher(EventLoop& loop, Descriptor descriptor, std::function<void()> on_readable);
  ~DescriptorWatcher();
  DescriptorWatcher(const DescriptorWatcher&) = delete;
  DescriptorWatcher& operator=(const DescriptorWatcher&) = delete;

  [[nodiscard]] int get_descriptor() const;
  [[nodiscard]] bool is_polled() const;
  // Calls `on_writable` once. Does nothing while a previous call is pending.
  void notify_when_writable(std::function<void()> on_writable);
  void pause_reading();
  void resume_reading();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// A one-shot timer. May be destroyed from its own callback; no callback runs after destruction.
class Timer {
 public:
  Timer(EventLoop& loop, std::function<void()> on_expiry);
  ~Timer();
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  // The schedule methods keep a pending deadline if it is earlier.
  void schedule_at(Instant deadline);
  void schedule_after(Duration delay) { schedule_at(Instant::clock::now() + delay); }
  // Expires after the handlers that are ready now, without arming a kernel timer.
  void schedule_now();

  void cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace rollcall::transport
