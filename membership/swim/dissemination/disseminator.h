#pragma once

#include <flat_map>
#include <optional>

#include "membership/swim/dissemination/packet_channel.h"
#include "membership/swim/dissemination/token_bucket.h"
#include "membership/swim/state/ring.h"

namespace rollcall::swim {

// Identifies a member's record or one of its slots. The value is read from the view at send time.
struct Topic {
  std::optional<std::uint16_t> slot;  // empty for a record, which sorts and is sent first
  Position member = 0;

  auto operator<=>(const Topic&) const = default;
};

// Disseminates updates down a tree: each node delegates to each finger the arc up to the next one,
// which costs one packet per node. Urgent updates are then retransmitted to all fingers, to cover
// packet loss and dead subtrees. AntiEntropy recovers updates dropped at a queue limit.
class Disseminator {
 public:
  Disseminator(const Instant& now, MembershipView& view, Ring& ring, PacketChannel& channel)
      : now_(now), view_(view), ring_(ring), channel_(channel) {}

  // Stores a record that originates at this node, and disseminates it urgently.
  void publish_record(const NodeRecord& record);
  void publish_status(const Member& member, Status status);
  // Starts a tree at this node immediately.
  void disseminate_urgent(Topic topic) { relay_topic(topic, {peer::kFullRingSpan, true}, true); }
  // Starts a tree at this node, batched with other bulk topics and without retransmission.
  void disseminate_bulk(Topic topic);
  // Sends queued bulk slot updates now, so that an urgent one does not overtake them.
  void promote_bulk_slots();
  // Sends the immediate queue, ignoring the rate limit.
  void flush_immediate();
  // Queues `topic` for forwarding and retransmission as `requested` by the sender.
  void relay_topic(Topic topic, peer::Relay requested, bool is_new);
  // Adds a peer known to be alive to the next retransmissions, as all fingers may be dead.
  void add_retransmit_target(const Contact& extra_target);

  [[nodiscard]] Instant get_next_deadline() const;
  void run_timers();

  // Adds the queue lengths to `report`.
  void fill_report(Report& report) const;

 private:
  using Queue = std::flat_map<Topic, peer::Relay>;

  [[nodiscard]] bool is_verdict(Topic topic) const;
  void send_down_tree(const Queue& queue, Route route);
  void send_retransmits();
  void add_topic(MessageBatcher& batcher, Topic topic, peer::Relay relay) const;

  const Instant& now_;
  MembershipView& view_;
  Ring& ring_;
  PacketChannel& channel_;

  Queue immediate_queue_;
  Queue bulk_queue_;
  Queue retransmit_queue_;
  TokenBucket immediate_limiter_{kProtocol.immediate_rate};
  TokenBucket bulk_limiter_{kProtocol.bulk_rate};
  Instant retransmit_at_ = kNever;
  Contact extra_target_;
  Instant extra_target_until_ = kDistantPast;
};

}  // namespace rollcall::swim
