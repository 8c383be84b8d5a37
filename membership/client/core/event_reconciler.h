#pragma once

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "codec/base/time.h"
#include "membership/client/core/subscription.h"

namespace rollcall::client {

// Deduplicates a Subscription's events, which repeat the whole view after kGap or kAgentLost, so
// that the reader receives only changes. Uses 80 to 170 bytes per member.
class EventReconciler {
 public:
  // A new agent sends `synced` before it has joined its peers. Members known from a previous agent
  // fail if it confirms none of them for its `stall_after`, or at least kMinTimeout.
  explicit EventReconciler(const AgentInfo& agent) : agent_(agent) {}

  void handle_event(local::Event event, Instant now);
  std::optional<local::Event> next_event() { return pop_event(ready_); }

  // Call fail_unconfirmed_members() at this time, after handling all pending events.
  [[nodiscard]] Instant get_deadline() const { return deadline_; }
  // Fails the members that the new agent has not reported.
  void fail_unconfirmed_members();

 private:
  // Peers retry a lost seed only every 5 s, regardless of the cluster's timers.
  static constexpr Duration kMinTimeout = std::chrono::seconds(10);

  // When an agent last reported a member. Omission from a view implies removal only if the view
  // comes from that same agent.
  enum class LastSeen : std::uint8_t { kBeforeTimeout, kByPreviousAgent, kBeforeGap, kInView };

  struct DeliveredState {
    std::uint64_t instance = 0;
    std::shared_ptr<const std::string> group;  // null for a node
    std::optional<Rank> rank;
    std::uint32_t attribute_hash = 0;  // of address, epid and tags
    State state = State::kMissing;
    bool is_final = false;  // the process has exited
    LastSeen last_seen = LastSeen::kInView;
  };

  void handle_member_event(local::Event event, Instant now);
  void handle_drop(const local::Member& member, local::WallTime time);
  void handle_amendment(const local::Member& member);
  void restart_timeout(Instant now) { deadline_ = now + std::max(agent_.stall_after, kMinTimeout); }
  void handle_isolation(local::Event event);
  void begin_view(bool is_new_agent);
  void end_view(local::WallTime time, Instant now);
  void record_placement(DeliveredState& delivered, const local::Member& member);
  void emit_missed_failure(const std::string& name, const DeliveredState& delivered,
                           Reason node_reason, Reason worker_reason, local::WallTime time);

  const AgentInfo& agent_;
  Instant deadline_ = kNever;
  boost::unordered_flat_map<std::string, DeliveredState, std::hash<std::string>> delivered_;
  std::shared_ptr<const std::string> last_group_;  // shared by most workers
  bool isolated_ = false;
  bool view_is_isolated_ = false;
  std::deque<local::Event> ready_;
};

}  // namespace rollcall::client
