#pragma once

#include <map>
#include <optional>
#include <string>

#include "codec/journal/records.h"
#include "membership/services/nodes/node_view.h"
#include "membership/services/workers/worker_view.h"
#include "membership/swim/engine.h"

namespace rollcall::journal {

// Turns the clients' events into records, and estimates when each failure happened.
class EventConverter {
 public:
  EventConverter(const swim::Engine& engine, const agent::NodeView& nodes,
                 const workers::WorkerView& workers)
      : engine_(engine), nodes_(nodes), workers_(workers) {}

  // Call it for every event, while the views are as that event left them. Empty if the journal
  // omits the event.
  std::optional<MemberRecord> convert_event(const local::Event& event, Instant now);

  // The record of `member`, for an event at exactly `cluster_time`.
  static MemberRecord make_record(local::EventType type, const local::Member& member,
                                  Duration cluster_time);

 private:
  struct TimeEstimate {
    Duration time{};  // on the cluster clock
    Duration uncertainty{};
  };
  // A node that is suspect, has failed or has left. Workers that fail with it take these values.
  struct Outage {
    TimeEstimate start;
    std::uint64_t incarnation = 0;
    bool is_minority_verdict = false;
    bool has_verdict = false;
  };

  std::optional<MemberRecord> convert_node_event(const local::Event& event, Duration cluster_time);
  [[nodiscard]] std::optional<MemberRecord> convert_worker_event(const local::Event& event,
                                                                 Duration cluster_time) const;
  const Outage& record_verdict(const local::Member& node, Duration cluster_time);
  [[nodiscard]] const NodeRecord& get_node_record(const std::string& name) const;
  static void set_time(MemberRecord& record, const TimeEstimate& estimate);
  static void apply_outage(MemberRecord& record, const Outage& outage);

  const swim::Engine& engine_;
  const agent::NodeView& nodes_;
  const workers::WorkerView& workers_;
  std::map<std::string, Outage, std::less<>> outages_;  // by node, while the node is in the view
  std::size_t live_node_count_ = 0;                     // after the previous event
};

}  // namespace rollcall::journal
