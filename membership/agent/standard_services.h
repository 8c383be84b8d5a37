#pragma once

#include "membership/agent/sidecar.h"
#include "membership/services/groups/service/group_platform.h"
#include "membership/services/journal/journal_store.h"
#include "membership/services/nodes/node_view.h"
#include "membership/services/workers/worker_platform.h"

namespace rollcall::agent {

// Adds every feature's service to `sidecar`, and delivers their first event. `keys`,
// `dependencies` and `now` are those of its construction. `seed` makes the random choices. The
// result lasts as long as `sidecar`. Without `journal_store`, there is no journal.
const NodeView& add_standard_services(Sidecar& sidecar, const keys::Keyring& keys,
                                      const Sidecar::Dependencies& dependencies,
                                      const workers::WorkerPlatform& worker_platform,
                                      groups::GroupPlatform& group_platform, std::uint64_t seed,
                                      Instant now, journal::JournalStore* journal_store = nullptr);

}  // namespace rollcall::agent
