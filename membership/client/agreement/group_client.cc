#include "membership/client/agreement/group_client.h"

#include <algorithm>
#include <utility>

#include "membership/client/agreement/timed_request.h"

namespace rollcall::client {
namespace {

using local::ErrorCode;

// A node with more members would need too many of its agent's connections.
constexpr std::ptrdiff_t kMaxDirectMemberCount = 256;

bool has_few_local_members(const Epoch& epoch) {
  const local::EpochMember* own_member = epoch.find_own_member();
  return own_member != nullptr &&
         std::ranges::count(*epoch.members, own_member->node, &local::EpochMember::node) <=
             kMaxDirectMemberCount;
}

// Whether the call may still be part of a round.
bool is_resumable(const Error& error) {
  return error.get_kind() != Error::Kind::kRefused || error.get_code() == ErrorCode::kTimeout ||
         error.get_code() == ErrorCode::kNoQuorum || error.get_code() == ErrorCode::kBusy ||
         error.get_code() == ErrorCode::kClusterMismatch;
}

}  // namespace

// Returns the response after the EpochChunks, which go to `assembler`.
template <typename Response, typename Request>
Response GroupClient::execute_chunked(Request request, Instant deadline,
                                      EpochAssembler& assembler) {
  if constexpr (requires { request.cached_epoch; }) {
    request.cached_epoch = assembler.get_cached_number();
  }
  const auto make_request = [&] {
    request.timeout = get_remaining_timeout(deadline);
    return local::Request(request);
  };
  const auto is_last = [&](const Session::Result& result) { return !assembler.add_chunk(result); };
  if (uses_direct_connection_) {
    if (auto response =
            direct_connection_.try_request(make_request(), get_stall_time(deadline), is_last))
      return std::get<Response>(std::move(*response));
  }
  return std::get<Response>(execute_until(session_, deadline, make_request, is_last));
}

EpochAssembler GroupClient::make_assembler() {
  const std::lock_guard lock(mutex_);
  return EpochAssembler(cached_);
}

Epoch GroupClient::save_epoch(Epoch epoch) {
  const std::lock_guard lock(mutex_);
  if (epoch.members != cached_.members) {
    uses_direct_connection_ = has_few_local_members(epoch);
    // The next request may be part of a recovery.
    if (uses_direct_connection_) direct_connection_.try_connect();
  }
  cached_ = epoch;
  return epoch;
}

void GroupClient::discard_call() {
  const std::lock_guard lock(mutex_);
  unfinished_call_.reset();
}

template <typename Request>
Epoch GroupClient::request_epoch(Request request, Instant deadline) {
  EpochAssembler assembler = make_assembler();
  return save_epoch(assembler.make_epoch(
      execute_chunked<local::EpochReport>(std::move(request), deadline, assembler)));
}

Epoch GroupClient::wait_for_epoch(std::uint64_t after, Instant deadline) {
  Epoch epoch = request_epoch(local::GetEpoch{group_, worker_, after}, deadline);
  if (epoch.state == local::EpochState::kExcluded) discard_call();
  return epoch;
}

AgreeResult GroupClient::agree(agreement::Operation operation, std::int64_t value, Instant deadline,
                               bool is_transient) {
  const std::unique_lock in_progress(agree_mutex_, std::try_to_lock);
  if (!in_progress) {
    throw Error({ErrorCode::kWrongState,
                 "another thread is in this worker's agree call; make one call at a time"});
  }
  std::unique_lock lock(mutex_);
  if (!unfinished_call_) {
    // Odd, so never zero.
    last_call_id_ = last_call_id_ == 0 ? make_random_id() : last_call_id_ + 2;
    unfinished_call_ = {worker_, last_call_id_, operation, value, 0, is_transient};
    unfinished_call_->last_round = last_round_;
  }
  const local::Agree call = *unfinished_call_;
  lock.unlock();

  const auto confirm_outcome = [&] {
    if (!call.needs_confirmation) return;
    execute_until(session_, make_deadline(kResponseTimeout),
                  [&] { return local::Request(local::ConfirmAgreed{worker_, call.call_id}); });
  };
  EpochAssembler assembler = make_assembler();
  local::Agreed agreed;
  try {
    agreed = execute_chunked<local::Agreed>(call, deadline, assembler);
  } catch (const Error& error) {
    if (error.get_code() == ErrorCode::kOperationMismatch) confirm_outcome();
    if (!is_resumable(error)) discard_call();
    throw;
  }
  last_round_ = agreed.round;
  AgreeResult result{agreed.value, save_epoch(assembler.make_epoch(agreed.epoch))};
  confirm_outcome();
  discard_call();
  return result;
}

// An unfinished call belongs to the membership in which it was made, and ends with it.
Epoch GroupClient::rejoin(Instant deadline) {
  const Epoch before = wait_for_epoch(0, deadline);
  Epoch epoch = request_epoch(local::Rejoin{worker_}, deadline);
  const local::EpochMember* member = epoch.find_own_member();
  if (before.own_index && member != nullptr && member->since_epoch > before.number) discard_call();
  return epoch;
}

void GroupClient::set_min_size(std::uint32_t min_size) {
  session_.execute_request(local::SetMinSize{worker_, min_size});
}

}  // namespace rollcall::client
