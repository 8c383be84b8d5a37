#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "codec/local/progress.h"
#include "tools/rollcall/view/cluster_view.h"

namespace rollcall::cli {

// The state that `top` renders.
struct TopModel {
  // Applies the next event of a client::Subscription.
  void apply_event(local::Event event);

  // As of the last status report.
  [[nodiscard]] bool is_in_minority() const {
    return status && std::ranges::contains(status->problems, "minority", &local::Problem::kind);
  }

  ClusterView view;
  std::deque<local::Event> recent_events;  // the newest first
  std::optional<local::StatusReport> status;
  std::vector<local::GroupProgress> groups;  // the largest ones
  std::string stale_reason;                  // why the view may be out of date
};

}  // namespace rollcall::cli
