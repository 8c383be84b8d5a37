#include "membership/client/c/error_boundary.h"

#include <array>
#include <string_view>

#include "membership/client/core/interrupt.h"

namespace rollcall::client {
namespace {

thread_local std::array<char, 1024> last_error{};

rollcall_error to_c_error(const Error& error) {
  using local::ErrorCode;
  if (error.get_kind() == Error::Kind::kTimedOut) return ROLLCALL_E_TIMEOUT;
  if (error.get_kind() != Error::Kind::kRefused) return ROLLCALL_E_NO_AGENT;
  switch (error.get_code()) {
    case ErrorCode::kMalformed:
    case ErrorCode::kUnsupported:
    case ErrorCode::kVersionMismatch: return ROLLCALL_E_PROTOCOL;
    case ErrorCode::kInvalid:
    case ErrorCode::kUnknownMember: return ROLLCALL_E_INVALID;
    case ErrorCode::kTooLarge: return ROLLCALL_E_TOO_LARGE;
    case ErrorCode::kBusy: return ROLLCALL_E_BUSY;
    case ErrorCode::kWrongState: return ROLLCALL_E_WRONG_STATE;
    case ErrorCode::kNameTaken: return ROLLCALL_E_NAME_TAKEN;
    case ErrorCode::kRankTaken: return ROLLCALL_E_RANK_TAKEN;
    case ErrorCode::kExcluded: return ROLLCALL_E_EXCLUDED;
    case ErrorCode::kNoQuorum: return ROLLCALL_E_NO_QUORUM;
    case ErrorCode::kTimeout: return ROLLCALL_E_TIMEOUT;
    case ErrorCode::kNotMember: return ROLLCALL_E_NOT_MEMBER;
    case ErrorCode::kOperationMismatch: return ROLLCALL_E_OP_MISMATCH;
    case ErrorCode::kSizeConflict: return ROLLCALL_E_SIZE_CONFLICT;
    case ErrorCode::kClusterSizeUnknown: return ROLLCALL_E_CLUSTER_SIZE_UNKNOWN;
    case ErrorCode::kClusterMismatch: return ROLLCALL_E_CLUSTER_MISMATCH;
    case ErrorCode::kLeaseLost:  // follows a grant, so no call returns it
    case ErrorCode::kFailed: break;
  }
  return ROLLCALL_E_SYSTEM;
}

}  // namespace

rollcall_error set_last_error(rollcall_error code, const char* text) noexcept {
  last_error.at(std::string_view(text).copy(last_error.data(), last_error.size() - 1)) = '\0';
  return code;
}

rollcall_error translate_current_exception() noexcept {
  try {
    throw;
  } catch (const NullArgument& error) {
    return set_last_error(ROLLCALL_E_NULL, error.what());
  } catch (const Error& error) {
    return set_last_error(to_c_error(error), error.what());
  } catch (const Interrupted& error) {
    return set_last_error(ROLLCALL_E_INTERRUPTED, error.what());
  } catch (const std::bad_alloc&) {
    return set_last_error(ROLLCALL_E_SYSTEM, "out of memory");
  } catch (const std::exception& error) {
    return set_last_error(ROLLCALL_E_SYSTEM, error.what());
  } catch (...) {
    return set_last_error(ROLLCALL_E_SYSTEM, "an unknown error");
  }
}

void OwnerProcess::require_current_process() const {
  if (is_current_process()) return;
  throw Error({local::ErrorCode::kWrongState,
               "this object belongs to the parent process; open a new client after fork"});
}

void require_non_null(const void* pointer, const char* name) {
  if (pointer == nullptr) throw NullArgument(std::string("`") + name + "` is null");
}

}  // namespace rollcall::client

const char* rollcall_last_error() { return rollcall::client::last_error.data(); }

void rollcall_set_interrupt_check(int (*check)(void*), void* context) {
  rollcall::client::set_interrupt_check(check, context);
}
