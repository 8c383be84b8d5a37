#pragma once

#include "membership/services/service.h"

namespace rollcall::agent {

// Logs and counts the published events, reports the engine's counters, and serves `status`.
class StatusService final : public Service {
 public:
  StatusService(ServiceHost& host, local::WallTime started) : host_(host), started_(started) {}

  bool handle_request(const Caller& caller, const local::Request& request, Instant now) override;
  void observe_event(const local::Event& event, Instant now) override;
  void report_status(StatusSnapshot& snapshot) const override;

 private:
  ServiceHost& host_;
  local::WallTime started_;
  decltype(StatusSnapshot::failure_counts) failure_counts_{};
  std::uint64_t suspicion_count_ = 0;
  std::uint64_t cleared_count_ = 0;
};

}  // namespace rollcall::agent
