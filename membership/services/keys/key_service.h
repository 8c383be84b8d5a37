#pragma once

#include "membership/services/keys/key_rotation.h"
#include "membership/services/keys/key_store.h"
#include "membership/services/platform.h"
#include "membership/services/service.h"

namespace rollcall::agent {

// Applies the cluster's key requests to this node, and coordinates those of local clients.
class KeyService final : public Service {
 public:
  KeyService(ServiceHost& host, Platform& platform, const NodeView& nodes,
             const keys::Keyring& keys, std::uint64_t first_request_id);

  [[nodiscard]] Instant get_next_deadline() const override { return rotation_.get_next_deadline(); }
  void run_timers(Instant now) override { rotation_.run_timers(now); }
  void handle_event(Event& event, Instant now) override;
  bool handle_request(const Caller& caller, const local::Request& request, Instant now) override;
  void report_status(StatusSnapshot& snapshot) const override;

 private:
  ServiceHost& host_;
  const NodeView& nodes_;
  KeyStore store_;
  KeyRotation rotation_;
};

}  // namespace rollcall::agent
