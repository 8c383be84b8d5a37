#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "codec/local/status_report.h"
#include "membership/services/config.h"
#include "membership/services/log.h"
#include "membership/services/nodes/node_view.h"

namespace rollcall::agent {

// Selects the seeds that the engine contacts, and requests their name resolution.
//
// Each agent iterates over the list in its own random order, one window at a time, skipping
// members: so no host is contacted by all, few names are resolved, and a single agent with the list
// still reaches every host. The round interval grows while no node joins.
class SeedSelector {
 public:
  static constexpr std::size_t kInitialWindowSize = 8;
  static constexpr std::size_t kWindowSize = 32;
  static constexpr Duration kMinRoundInterval = std::chrono::milliseconds(200);
  static constexpr Duration kMaxRoundInterval = std::chrono::seconds(5);
  // Lifetime of a lookup result, and the maximum backoff after a failed lookup.
  static constexpr Duration kLookupTtl = std::chrono::seconds(30);

  struct Callbacks {
    // Asynchronous; completes with on_host_resolved() for the same `index`.
    std::function<void(std::size_t index, const Host& host)> resolve_host;
    std::function<void(const std::vector<Address>& addresses)> set_seeds;
  };

  SeedSelector(const Config& config, NodeView& nodes, Log& log, Callbacks callbacks,
               std::uint64_t entropy);

  void start_rounds(Instant now);
  void on_host_resolved(std::size_t index, SeedResolution resolution, Instant now);
  void on_node_joined(Instant now);
  void on_node_down(Instant now);
  // This node's addresses changed, so names may resolve differently, and to another host.
  void on_addresses_changed(Instant now);

  [[nodiscard]] Instant get_next_deadline() const {
    return std::min(next_round_, address_update_at_);
  }
  void run_timers(Instant now);

  // Returns at most `limit` problems, one per unresolved name.
  [[nodiscard]] std::vector<local::Problem> get_problems(std::size_t limit) const;

 private:
  struct Seed {
    const Host* host;
    SeedResolution resolution;
    Instant next_lookup_at{};  // kNever while a lookup is in progress
    Instant failing_since = kNever;
  };

  void advance_window(Instant now);
  [[nodiscard]] bool is_member(const Seed& seed) const;

  const Config& config_;
  NodeView& nodes_;
  Log& log_;
  Callbacks callbacks_;
  std::vector<Seed> seeds_;
  std::vector<std::size_t> window_;
  std::vector<Address> active_addresses_;
  std::size_t cursor_ = 0;
  std::size_t window_size_ = kInitialWindowSize;
  Instant last_change_ = kNever;  // kNever before start_rounds()
  Instant next_round_ = kNever;
  Instant address_update_at_ = kNever;
};

}  // namespace rollcall::agent
