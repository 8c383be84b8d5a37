#pragma once

#include <pthread.h>
#include <rollcall/rollcall.h>
#include <sys/types.h>
#include <unistd.h>

#include <stdexcept>

#include "codec/base/time.h"
#include "membership/client/core/error.h"

// Converts exceptions to error codes at the C API boundary.
namespace rollcall::client {

struct NullArgument : std::logic_error {
  using std::logic_error::logic_error;
};

// Stores `text` for rollcall_last_error, and returns `code`.
rollcall_error set_last_error(rollcall_error code, const char* text) noexcept;
// Calls set_last_error() for the exception currently being handled.
rollcall_error translate_current_exception() noexcept;

// A forked child has none of the library's threads, and shares its sockets with the parent.
class OwnerProcess {
 public:
  [[nodiscard]] bool is_current_process() const { return ::getpid() == pid_; }
  void require_current_process() const;

 private:
  pid_t pid_ = ::getpid();
};

// Throws NullArgument if `pointer` is null. `name` is the parameter name for the message.
void require_non_null(const void* pointer, const char* name);

// Defers pthread_cancel(), whose unwinding would abort the process at a noexcept function.
template <typename Body>
rollcall_error call_guarded(const Body& body) noexcept {
  int cancel_state = 0;
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  rollcall_error error = ROLLCALL_OK;
  try {
    body();
  } catch (...) {
    error = translate_current_exception();
  }
  ::pthread_setcancelstate(cancel_state, &cancel_state);
  return error;
}

inline Duration to_duration(int timeout_ms) {
  return timeout_ms < 0 ? Duration::max() : std::chrono::milliseconds(timeout_ms);
}

}  // namespace rollcall::client
