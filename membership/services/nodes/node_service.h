#pragma once

#include <vector>

#include "membership/services/nodes/seed_selector.h"
#include "membership/services/nodes/shutdown_sequence.h"
#include "membership/services/service.h"
#include "membership/swim/dissemination/token_bucket.h"

namespace rollcall::agent {

// This node's membership, from joining to leaving, and the clients' view of all nodes.
class NodeService final : public Service {
 public:
  // Each tag change increments the incarnation, and is disseminated to every node.
  static constexpr int kTagChangeBurst = 50'000;
  static constexpr int kTagChangesPerSecond = 100;

  NodeService(ServiceHost& host, Platform& platform, std::uint64_t seed);

  [[nodiscard]] const NodeView& get_view() const { return nodes_; }

  [[nodiscard]] Instant get_next_deadline() const override;
  void run_timers(Instant now) override;
  void handle_event(Event& event, Instant now) override;
  bool handle_request(const Caller& caller, const local::Request& request, Instant now) override;
  void report_status(StatusSnapshot& snapshot) const override;

 private:
  void handle_node_change(NodeChanged& event);
  void handle_diagnostic(const DiagnosticChanged& event);
  void handle_leave(const Caller& caller, const local::Leave& request);
  local::Response change_tags(const local::ChangeTags& request);
  local::Response forget_node(const std::string& name);
  void finish_shutdown();

  ServiceHost& host_;
  Platform& platform_;
  Instant now_;  // of the current call
  NodeView nodes_;
  SeedSelector seeds_;
  ShutdownSequence shutdown_;
  std::vector<Caller> leave_callers_;  // at most one per client
  swim::TokenBucket tag_rate_limit_{kTagChangeBurst,
                                    Duration(std::chrono::seconds(1)) / kTagChangesPerSecond};
};

}  // namespace rollcall::agent
