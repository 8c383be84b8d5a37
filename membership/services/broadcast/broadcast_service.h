#pragma once

#include "membership/messaging/broadcast_receiver.h"
#include "membership/messaging/end_of_stream_scheduler.h"
#include "membership/services/nodes/node_view.h"
#include "membership/services/service.h"

namespace rollcall::agent {

// Turns the other nodes' broadcast slots into BroadcastDelivered events, and serves users'
// messages.
class BroadcastService final : public Service {
 public:
  BroadcastService(ServiceHost& host, const NodeView& nodes, std::uint64_t seed);

  [[nodiscard]] Instant get_next_deadline() const override;
  void run_timers(Instant now) override;
  void handle_event(Event& event, Instant now) override;
  bool handle_request(const Caller& caller, const local::Request& request, Instant now) override;
  void report_status(StatusSnapshot& snapshot) const override;

 private:
  void handle_node_change(swim::Change change, const NodeRecord& node);
  void handle_slot_update(const SlotUpdated& update);
  void apply_markers();
  local::Response send_message(const local::Send& request);

  ServiceHost& host_;
  const NodeView& nodes_;
  Instant now_;  // of the current call
  EndOfStreamScheduler end_of_stream_;
  BroadcastReceiver receiver_;
  std::deque<broadcast::EndOfStream> markers_;  // delivered while receiver_ was running
  std::uint64_t sent_count_ = 0;
  std::uint64_t delivered_count_ = 0;
};

}  // namespace rollcall::agent
