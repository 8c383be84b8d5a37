#include "membership/agent/standard_services.h"

#include <random>

#include "membership/services/broadcast/broadcast_service.h"
#include "membership/services/groups/service/group_service.h"
#include "membership/services/journal/journal_service.h"
#include "membership/services/keys/key_service.h"
#include "membership/services/nodes/node_service.h"
#include "membership/services/nodes/ping_service.h"
#include "membership/services/status/status_service.h"
#include "membership/services/stragglers/straggler_service.h"
#include "membership/services/subscriptions/event_publisher.h"
#include "membership/services/workers/worker_service.h"

namespace rollcall::agent {

const NodeView& add_standard_services(Sidecar& sidecar, const keys::Keyring& keys,
                                      const Sidecar::Dependencies& dependencies,
                                      const workers::WorkerPlatform& worker_platform,
                                      groups::GroupPlatform& group_platform, std::uint64_t seed,
                                      Instant now, journal::JournalStore* journal_store) {
  Platform& platform = dependencies.platform;
  std::mt19937_64 random(seed);
  // First, so that a node's event precedes those that follow from it.
  const NodeView& nodes = sidecar.add_service<NodeService>(sidecar, platform, random()).get_view();
  auto& workers = sidecar.add_service<workers::WorkerService>(sidecar, platform.get_wall_clock(),
                                                              worker_platform);
  sidecar.add_service<EventPublisher>(sidecar.get_config().name, nodes, workers,
                                      dependencies.clients, platform.get_wall_clock());
  sidecar.add_service<stragglers::StragglerService>(sidecar, workers.get_registry(),
                                                    workers.get_view(), now);
  sidecar.add_service<BroadcastService>(sidecar, nodes, random());
  sidecar.add_service<KeyService>(sidecar, platform, nodes, keys, random());
  sidecar.add_service<PingService>(sidecar, platform, nodes);
  sidecar.add_service<StatusService>(sidecar, platform.get_wall_time());
  const auto& groups = sidecar.add_service<groups::GroupService>(
      groups::GroupService::Dependencies{sidecar, platform, group_platform, dependencies.clients,
                                         &nodes, &worker_platform.table.get_table(),
                                         &workers.get_groups()},
      random(), now);
  if (journal_store != nullptr) {
    sidecar.add_service<journal::JournalService>(journal::JournalService::Dependencies{
        sidecar, platform, nodes, workers.get_view(), workers.get_registry(),
        groups.get_context().state, *journal_store});
  }
  sidecar.run_action(now, [](swim::Engine&) {});
  return nodes;
}

}  // namespace rollcall::agent
