#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "membership/host/ancestors.h"
#include "membership/host/environment.h"

// Launcher detection: which of srun, mpiexec, torchrun and others started this process.
namespace rollcall::job {

struct Launch {
  // The same for all ranks of one launch, and different for each launch. At most 128 bytes.
  std::string group;
  Variable rank;  // not parsed yet
  Variable size;  // empty if the launcher does not export it
  // A hash of all launchers' variables. It does not depend on which ancestors are visible.
  std::uint64_t environment_hash = 0;
};

using AncestorReader = std::function<std::vector<Ancestor>()>;

// Returns the innermost launcher's values; empty if no launcher gave this process a rank. Calls
// `ancestor_reader` only if `environment` matches several launchers.
std::optional<Launch> detect_launch(const Environment& environment,
                                    const AncestorReader& ancestor_reader = read_ancestors);

// The group of a rank that has no launcher: the job's step, the job, or else `default`.
std::string get_step_name(const Environment& environment);

}  // namespace rollcall::job
