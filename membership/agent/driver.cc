#include "membership/agent/driver.h"

#include <malloc.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <utility>

namespace rollcall::agent {
namespace {

// Later deadlines use the loop's wait timeout, which is up to 1 ms late and costs no system call.
// The timer is exact, but needs a system call whenever a packet moves the deadline.
constexpr Duration kPreciseTimerThreshold = std::chrono::milliseconds(10);
// Without malloc_trim, the allocator retains the pages of the view's peak size.
constexpr Duration kTrimPeriod = std::chrono::seconds(10);

}  // namespace

Driver::Driver(transport::EventLoop& loop, std::function<void()> drain_sockets)
    : loop_(loop),
      drain_sockets_(std::move(drain_sockets)),
      timer_(loop, [this] { handle_deadline(); }) {}

void Driver::run_loop() {
  while (!loop_.stopped()) {
    const Instant now = Instant::clock::now();
    const Instant deadline = std::max(sidecar->get_next_deadline(), now);
    // An input made this work due. No timer has expired, so the sockets need no draining.
    if (deadline == now && now < awaited_deadline_ && awaited_deadline_ != kNever) {
      awaited_deadline_ = kNever;
      sidecar->run_timers(now);
      continue;
    }
    if (deadline > now || awaited_deadline_ > now) awaited_deadline_ = deadline;
    if (deadline - now > kPreciseTimerThreshold) {
      timer_.cancel();
      if (loop_.run_one_until(deadline) == 0 && !loop_.stopped()) handle_deadline();
      continue;
    }
    if (deadline == now) {
      timer_.schedule_now();
    } else {
      timer_.schedule_at(deadline);
    }
    loop_.run_one();
  }
}

void Driver::handle_deadline() {
  const Instant now = Instant::clock::now();
  const Duration lag = now - std::min(std::exchange(awaited_deadline_, kNever), now);
  ++lag_.buckets.at(std::ranges::lower_bound(LagHistogram::kBounds, lag) -
                    LagHistogram::kBounds.begin());
  lag_.total += lag;
  drain_sockets_();
  sidecar->run_timers(Instant::clock::now());
  if (now < trim_at_) return;
  trim_at_ = now + kTrimPeriod;
  ::malloc_trim(0);
}

}  // namespace rollcall::agent
