#pragma once

#include <map>
#include <string>

#include "codec/local/event.h"
#include "codec/local/status_report.h"
#include "codec/text/natural_order.h"

namespace rollcall::cli {

// A copy of the agent's view, updated from the events of a client::Subscription.
struct ClusterView {
  void apply_event(local::Event event);

  std::map<std::string, local::Member, NaturalLess> nodes;
  // A snapshot arrives nearly sorted, so a tree has better cache locality than a hash table.
  std::map<std::string, local::Member> workers;
  local::StateCounts node_counts{};
  local::StateCounts worker_counts{};
  bool synced = false;  // false while the snapshot is incomplete
  bool isolated = false;
};

}  // namespace rollcall::cli
