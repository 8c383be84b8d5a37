#pragma once

#include <set>

#include "membership/services/nodes/node_view.h"

namespace rollcall::groups {

// The nodes of which bootstrap needs a majority: any --expect-nodes nodes, or else the roster, or
// else a --join list of several hosts.
class ExpectedHosts {
 public:
  // `nodes` may be null if `config` has an expected count.
  ExpectedHosts(const agent::Config& config, const agent::NodeView* nodes);

  // These two are zero if the cluster's size is unknown.
  [[nodiscard]] std::uint32_t get_count() const { return count_; }
  [[nodiscard]] std::uint64_t get_fingerprint() const { return fingerprint_; }
  [[nodiscard]] bool contains(const NodeRecord& node) const;

  // Looks up the addresses of a short list, at a limited rate. The node view does so for a roster,
  // but it tells no two agents on one host apart.
  void resolve_hosts(agent::Platform& platform, const std::function<void(Instant)>& on_resolved,
                     Instant now);

 private:
  const agent::Config& config_;
  const agent::NodeView* nodes_;
  std::vector<agent::Host> short_list_;
  std::uint32_t count_ = 0;
  std::uint64_t fingerprint_ = 0;
  std::set<Address> addresses_;
  bool has_self_ = false;
  std::size_t pending_count_ = 0;
  Instant resolve_at_{};
};

}  // namespace rollcall::groups
