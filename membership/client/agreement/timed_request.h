#pragma once

#include <chrono>
#include <cstdint>

#include "membership/client/core/session.h"

// Requests whose timeout the agent enforces, so that its error says what it waited for.
namespace rollcall::client {

// The agent counts as stalled if it has not answered this long after a request's timeout.
inline constexpr Duration kTimeoutGrace = std::chrono::seconds(1);

// The value for a request's `timeout` field: negative for kNever, and zero after `deadline`.
std::chrono::milliseconds get_remaining_timeout(Instant deadline);
// `deadline` + `grace`, or kNever if that overflows.
Instant extend_deadline(Instant deadline, Duration grace);

// When the agent counts as stalled, for a request that is sent now and is due by `deadline`.
Instant get_stall_time(Instant deadline);
// Whether another agent may take the request.
bool is_disconnect(const Error& error);

// Session::execute_request(), repeated with a new `make_request()` for each agent until `deadline`.
local::Response execute_until(Session& session, Instant deadline,
                              const Session::RequestFactory& make_request,
                              const Session::ResultHandler& handler = {});

// A random id for a call or a claim. Never zero.
std::uint64_t make_random_id();

}  // namespace rollcall::client
