#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "membership/services/nodes/node_view.h"
#include "membership/services/service.h"
#include "membership/services/workers/worker_source.h"

namespace rollcall::agent {

// Sends each subscriber a snapshot of the view and then the numbered events, with no gap between.
//
// The snapshot is sent in batches, as fast as the subscriber reads, so a large one neither blocks
// the loop nor is copied whole. Meanwhile an event is deferred if its member has been sent already,
// and is otherwise omitted, since the snapshot will reflect it.
class EventPublisher final : public Service {
 public:
  // With ClientConnections' limits: a subscriber's quota is min(kQuotaBytes, kTotalQuotaBytes /
  // subscriber count). It is lagging if its backlog is at the quota for kBacklogTimeout, or while
  // the total backlog is at kMaxTotalBacklogBytes; and immediately at kMaxBacklogBytes.
  static constexpr std::size_t kTotalQuotaBytes = std::size_t{128} << 20;
  static constexpr Duration kBacklogTimeout = std::chrono::seconds(1);
  static constexpr std::size_t kMembersPerChunk = 512;

  EventPublisher(std::string node, const NodeView& nodes, const workers::WorkerSource& workers,
                 ClientConnections& clients, WallClock wall_clock);

  // A Subscribe replaces an earlier subscription of that client.
  bool handle_request(const Caller& caller, const local::Request& request, Instant now) override;
  void handle_event(Event& event, Instant now) override;
  // A `gap` event is followed by a new snapshot.
  void observe_event(const local::Event& event, Instant now) override;
  void report_status(StatusSnapshot& snapshot) const override;

  [[nodiscard]] std::uint64_t get_gap_count() const { return gap_count_; }

 private:
  struct SnapshotCursor {
    local::Synced synced;
    std::string last_node;                                // the last node sent
    std::optional<workers::GroupRank> next_missing_rank;  // set once all nodes are sent
    std::vector<Bytes> deferred_events;
    std::size_t deferred_bytes = 0;

    [[nodiscard]] bool is_pending(const local::Member& member) const;
  };
  struct Subscriber {
    local::Subscribe options;
    local::RequestId request_id = 0;
    std::optional<SnapshotCursor> snapshot;
    std::string pending_gap;  // while not empty, no other event is sent
    Instant backlog_since = kNever;
  };
  using Subscribers = std::map<ClientId, Subscriber>;

  void on_client_drained(ClientId client);
  void publish_gap(const std::string& text);
  void start_snapshot(Subscribers::iterator entry);
  bool list_next_batch(SnapshotCursor& snapshot, bool with_workers,
                       const workers::MemberVisitor& visitor) const;
  void continue_snapshot(Subscribers::iterator entry);
  [[nodiscard]] std::size_t get_quota() const;
  [[nodiscard]] bool is_total_over_limit() const;
  bool is_lagging(ClientId client, Subscriber& subscriber, bool total_over_limit,
                  Instant now) const;
  void schedule_gap(ClientId client, Subscriber& subscriber, std::string text);
  void send_response(Subscribers::iterator entry, const local::Response& response);

  std::string node_;
  const NodeView& nodes_;
  const workers::WorkerSource& workers_;
  ClientConnections& clients_;
  WallClock wall_clock_;
  Subscribers subscribers_;
  std::uint64_t seq_ = 0;  // of the last event
  std::uint64_t gap_count_ = 0;
};

}  // namespace rollcall::agent
