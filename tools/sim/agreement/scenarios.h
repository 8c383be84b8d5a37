#pragma once

#include "tools/sim/scenarios.h"

namespace rollcall::sim {

// Workers, spares and lock holders under random faults, restarts and reboots of the whole cluster,
// and `forget --force`. Convergence is timed from the end of the last fault.
ScenarioResult run_agreement_chaos(Cluster& cluster, const ScenarioOptions& options);

inline constexpr std::uint32_t kEpochRanksPerNode = 10;

// One group with kEpochRanksPerNode ranks on each node: a worker dies, and then a twentieth of the
// hosts is lost. Convergence is timed from that loss until every survivor has the epoch without
// them.
ScenarioResult run_epoch_changes(Cluster& cluster, const ScenarioOptions& options);

}  // namespace rollcall::sim
