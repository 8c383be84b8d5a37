#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tools/sim/cluster.h"

namespace rollcall::sim {

// A rack failure takes one in this many hosts.
inline constexpr std::size_t kRackCount = 20;

inline double to_ms(Duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

// Returns the mean over the running nodes of the bytes sent since each started.
double get_mean_bytes_sent(const Cluster& cluster);

struct ScenarioOptions {
  double loss_rate = 0.3;
  std::optional<Duration> duration;  // of the loss, the partition or the chaos
};

struct ScenarioResult {
  using Metrics = std::vector<std::pair<std::string_view, double>>;

  // From the scenario's reference event until all views were correct; empty on timeout.
  std::optional<Duration> convergence_time;
  Metrics metrics;
};

struct Scenario {
  std::string_view name;
  ScenarioResult (*run_scenario)(Cluster& cluster, const ScenarioOptions& options);
  std::uint32_t workers_per_node = 0;
  // What the hosts without all services run.
  std::string_view reduced_components = "engine";
};

std::span<const Scenario> list_scenarios();

}  // namespace rollcall::sim
