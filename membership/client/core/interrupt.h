#pragma once

#include <stdexcept>

#include "codec/base/time.h"

// Lets a thread abandon its own waits. See rollcall_set_interrupt_check.
namespace rollcall::client {

// Not an Error, whose handlers retry or reconnect.
struct Interrupted : std::runtime_error {
  Interrupted() : std::runtime_error("the thread's interrupt check ended the call") {}
};

void set_interrupt_check(int (*check)(void*), void* context);

// When the calling thread's check is next due, or kNever if it has none.
Instant get_interrupt_check_time();

// Runs the check if it is due. Hold no mutex, as the check may call the library.
void throw_if_interrupted();

void sleep_interruptibly(Instant deadline);

}  // namespace rollcall::client
