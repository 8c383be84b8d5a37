#pragma once

#include "membership/services/groups/context.h"

// Describes the applied state, for `status` and `locks`.
namespace rollcall::groups {

local::AgreementStatus make_status(const Context& context);
void send_lock_list(const Context& context, RequestKey key);

}  // namespace rollcall::groups
