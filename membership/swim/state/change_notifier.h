#pragma once

#include "membership/swim/listener.h"
#include "membership/swim/state/member.h"

namespace rollcall::swim {

// Reports the transition from `before` to `after` to `listener`. Either may lack a record.
void notify_change(const Member& before, const Member& after, bool is_self, Listener& listener);

}  // namespace rollcall::swim
