#include "membership/client/agreement/timed_request.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "membership/client/core/interrupt.h"

namespace rollcall::client {

using std::chrono::milliseconds;

milliseconds get_remaining_timeout(Instant deadline) {
  if (deadline == kNever) return milliseconds(-1);
  return std::chrono::ceil<milliseconds>(std::max(deadline - Instant::clock::now(), Duration{}));
}

Instant extend_deadline(Instant deadline, Duration grace) {
  return deadline >= kNever - grace ? kNever : deadline + grace;
}

Instant get_stall_time(Instant deadline) {
  return extend_deadline(std::max(deadline, Instant::clock::now()), kTimeoutGrace);
}

bool is_disconnect(const Error& error) {
  return error.get_kind() == Error::Kind::kNoAgent || error.get_kind() == Error::Kind::kAgentLost;
}

local::Response execute_until(Session& session, Instant deadline,
                              const Session::RequestFactory& make_request,
                              const Session::ResultHandler& handler) {
  while (true) {
    // A short wait for the connection keeps the request's timeout up to date.
    const Instant now = Instant::clock::now();
    const Instant retry_at = std::clamp(deadline, now, now + kRetryInterval);
    const RequestOptions options{.timeout = get_stall_time(deadline) - now,
                                 .connect_timeout = retry_at - now,
                                 .is_retryable = false};
    try {
      return session.execute_request(make_request(), options, handler);
    } catch (const Error& error) {
      if (!is_disconnect(error) || Instant::clock::now() >= deadline) throw;
      sleep_interruptibly(retry_at);
    }
  }
}

std::uint64_t make_random_id() {
  std::uint64_t id = 0;
  if (::getentropy(&id, sizeof id) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot get a random id");
  }
  return id | 1;
}

}  // namespace rollcall::client
