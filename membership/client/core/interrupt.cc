#include "membership/client/core/interrupt.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

namespace rollcall::client {
namespace {

constexpr Duration kInterruptCheckInterval = std::chrono::milliseconds(50);

struct InterruptCheck {
  int (*function)(void*) = nullptr;
  void* context = nullptr;
  Instant due_at = kNever;
};

thread_local InterruptCheck interrupt_check;

}  // namespace

void set_interrupt_check(int (*check)(void*), void* context) {
  interrupt_check = {check, context,
                     check == nullptr ? kNever : Instant::clock::now() + kInterruptCheckInterval};
}

Instant get_interrupt_check_time() { return interrupt_check.due_at; }

void throw_if_interrupted() {
  if (Instant::clock::now() < interrupt_check.due_at) return;
  const InterruptCheck check = std::exchange(interrupt_check, {});
  const bool is_interrupted = check.function(check.context) != 0;
  set_interrupt_check(check.function, check.context);
  if (is_interrupted) throw Interrupted();
}

void sleep_interruptibly(Instant deadline) {
  do {
    std::this_thread::sleep_until(std::min(deadline, get_interrupt_check_time()));
    throw_if_interrupted();
  } while (Instant::clock::now() < deadline);
}

}  // namespace rollcall::client
