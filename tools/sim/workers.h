#pragma once

#include <cstdint>

#include "codec/workers/record.h"
#include "tools/sim/scenarios.h"

namespace rollcall::sim {

// Generates the ranks of one job, with names, process ids and endpoint ids of realistic length.
class SyntheticJob {
 public:
  static constexpr std::string_view kGroup = "slurm-4711.0";

  SyntheticJob(std::uint32_t node_count, std::uint32_t ranks_per_node);

  [[nodiscard]] workers::WorkerRecord make_record(std::uint32_t node,
                                                  std::uint32_t local_rank) const;

 private:
  std::uint32_t ranks_per_node_;
  std::shared_ptr<const workers::Profile> profile_;
};

// Starts a process on `host`, which runs all services, and registers it as `record`. Returns its
// process id.
std::uint32_t start_worker(Cluster& cluster, HostId host, const workers::WorkerRecord& record);

inline constexpr std::uint32_t kLaunchedRanksPerNode = 100;

// Registers kLaunchedRanksPerNode ranks per node at random times within one second, timed from its
// start.
ScenarioResult register_workers(Cluster& cluster, const ScenarioOptions& options);

}  // namespace rollcall::sim
