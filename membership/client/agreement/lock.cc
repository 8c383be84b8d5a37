#include "membership/client/agreement/lock.h"

#include <utility>

namespace rollcall::client {

Lock::Lock(Session& session, Options options, Instant deadline)
    : session_(session),
      options_(std::move(options)),
      deadline_(deadline),
      grant_(session, 1),
      id_(session.start_stream(make_stream())) {}

Lock::~Lock() {
  session_.cancel_request(id_);
  if (!options_.covers_process_tree || token_ == 0) release();
}

Session::Stream Lock::make_stream() {
  Session::Stream stream{[this] {
                           grant_.mark_connected();
                           return local::Request(local::AcquireLock{
                               options_.name, options_.claim_id, token_, options_.owner,
                               options_.covers_process_tree, get_remaining_timeout(deadline_)});
                         },
                         [this](const Session::Result& result) { return handle_result(result); }};
  // Otherwise the agent would go on renewing a lease that is_held() has reported as ended.
  if (!options_.covers_process_tree) stream.closing_request = local::ReleaseLock{options_.claim_id};
  return stream;
}

bool Lock::handle_result(const Session::Result& result) {
  if (!result) {
    if (result.error().get_kind() == Error::Kind::kRefused) {
      expiry_ns_ = kEnded;
      if (options_.on_lease) options_.on_lease(kEnded);
    }
    grant_.push_error(result.error());
    return false;
  }
  const auto& lease = std::get<local::Lease>(*result);
  for (std::int64_t previous = expiry_ns_;;) {
    if (previous == kEnded) return true;
    if (expiry_ns_.compare_exchange_weak(previous, lease.expiry_ns)) break;
  }
  if (options_.on_lease) options_.on_lease(lease.expiry_ns);
  if (std::exchange(token_, lease.token) == 0) grant_.push_value(lease.token);
  return false;
}

std::uint64_t Lock::wait_for_grant() {
  // With a timeout of zero, the agent first has to learn from the log whether there is a holder.
  const bool is_try = Instant::clock::now() >= deadline_;
  return grant_.pop_response(deadline_, is_try ? kResponseTimeout : kTimeoutGrace);
}

void Lock::release() noexcept try {
  if (std::exchange(is_released_, true)) return;
  expiry_ns_ = kEnded;
  session_.cancel_request(id_);
  session_.execute_request(local::ReleaseLock{options_.claim_id},
                           {.timeout = kTimeoutGrace, .connect_timeout = 2 * kRetryInterval});
} catch (const std::exception&) {  // the lease expires
}

}  // namespace rollcall::client
