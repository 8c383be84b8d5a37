#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "codec/base/time.h"
#include "membership/client/core/interrupt.h"

namespace rollcall::client {

// As condition_variable::wait_until, for any `deadline`. A libstdc++ built for an old glibc
// converts it to the system clock, where a distant one overflows and makes the wait spin.
// Throws Interrupted with `lock` released.
bool wait_for_condition(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                        Instant deadline, auto is_met) {
  while (true) {
    const Instant end = std::min(
        {deadline, Instant::clock::now() + std::chrono::hours(1), get_interrupt_check_time()});
    if (changed.wait_until(lock, end, is_met)) return true;
    if (end == deadline) return false;
    lock.unlock();
    throw_if_interrupted();
    lock.lock();
  }
}

}  // namespace rollcall::client
