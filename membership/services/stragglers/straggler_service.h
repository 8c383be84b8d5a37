#pragma once

#include <list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "membership/messaging/engine_link.h"
#include "membership/services/service.h"
#include "membership/services/stragglers/summary_collector.h"
#include "membership/services/workers/worker_registry.h"

namespace rollcall::stragglers {

// Finds the workers that are behind: for a client, and for a waiting worker whose promise has
// expired. It sends nothing otherwise. It also takes the progress requests of `rollcall run`.
class StragglerService final : public agent::Service, private SummaryCollector::Host {
 public:
  StragglerService(agent::ServiceHost& host, workers::WorkerRegistry& registry,
                   const workers::WorkerView& view, Instant now);

  [[nodiscard]] Instant get_next_deadline() const override;
  void run_timers(Instant now) override;
  void handle_event(agent::Event& event, Instant now) override;
  bool handle_request(const agent::Caller& caller, const local::Request& request,
                      Instant now) override;
  void observe_event(const local::Event& event, Instant now) override;
  void report_status(agent::StatusSnapshot& snapshot) const override;

 private:
  using Position = SummaryCollector::Position;

  // One local::ListStragglers in progress.
  struct Listing {
    agent::Caller caller;
    local::ListStragglers request;
    std::vector<std::string> queued_groups;
    std::set<std::string> pending_groups;
    std::set<std::string> retried_groups;
    std::size_t listed_count = 0;
  };
  struct HungWaiter {
    agent::Caller caller;
    std::uint64_t worker = 0;
  };

  void start_listing(const agent::Caller& caller, const local::ListStragglers& request);
  // Returns whether `listing` is finished.
  bool advance_listing(Listing& listing);
  void send_group(Listing& listing, const progress::SummaryResponse& result, bool is_complete);
  void review_waits(const progress::SummaryResponse& result, bool is_complete);
  [[nodiscard]] bool is_complete(const progress::SummaryResponse& result) const;
  [[nodiscard]] std::int64_t to_cluster_time_ms(Instant time) const;

  [[nodiscard]] std::vector<Position> list_alive_nodes(const std::string& group) const override;
  [[nodiscard]] std::string get_node_name(Position node) const override;
  [[nodiscard]] std::int64_t get_cluster_time_ms() const override {
    return to_cluster_time_ms(now_);
  }
  progress::Summary sample_workers(const std::string& group) override;
  void send_message(Position node, const progress::Message& message) override;

  agent::ServiceHost& host_;
  workers::WorkerRegistry& registry_;
  const workers::WorkerView& view_;
  const swim::MembershipView& nodes_;
  Instant now_;
  agent::EngineLink link_;
  agent::UnicastChannel channel_;
  SummaryCollector collector_;
  std::list<Listing> listings_;
  std::map<agent::ClientId, HungWaiter> hung_waiters_;
};

}  // namespace rollcall::stragglers
