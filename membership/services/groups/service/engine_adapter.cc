#include "membership/services/groups/service/engine_adapter.h"

#include "membership/swim/state/membership_view.h"
#include "membership/swim/state/precedence.h"

namespace rollcall::groups {

using consensus::Liveness;
using consensus::NodeId;

static_assert(consensus::Transport::kMaxPublishedBytes <= kMaxSlotBytes);

EngineAdapter::EngineAdapter(agent::ServiceHost& host, const ExpectedHosts& expected_hosts,
                             const Instant& now)
    : host_(host),
      view_(host.get_engine().get_view()),
      expected_hosts_(expected_hosts),
      now_(now),
      started_at_(now),
      link_(host.get_engine(), now),
      channel_(unicast::ChannelId::kAgreement, link_.get_own_position(), link_) {}

NodeId EngineAdapter::to_node_id(std::string_view name) {
  return NodeId(peer::hash_to_position(name));
}

consensus::NodeStatus EngineAdapter::get_node_status(NodeId node) const {
  const swim::Member* member = view_.find(std::to_underlying(node));
  if (member == nullptr) {
    return {Liveness::kUnknown, now_ - started_at_, host_.get_config().timers.stall_after};
  }
  const Status status = member->get_effective_status();
  if (status.state == State::kAlive || member == &view_.get_self()) return {Liveness::kAlive};
  if (status.state == State::kSuspect) return {Liveness::kSuspect};
  // The workers of a transient node end with its agent, so nobody waits for a restart.
  const bool is_lost =
      swim::is_lost(status) || member->get_record().tags.contains("rollcall.transient");
  return {is_lost ? Liveness::kLost : Liveness::kEnded, view_.get_age(*member),
          member->get_record().timers.stall_after};
}

std::string EngineAdapter::get_node_name(NodeId node) const {
  const swim::Member* member = view_.find(std::to_underlying(node));
  return member != nullptr ? member->get_record().name : "";
}

std::vector<NodeId> EngineAdapter::list_live_nodes(std::size_t max_count) const {
  std::vector<NodeId> nodes;
  view_.scan_buckets(~peer::BucketSet(), 0, ~peer::Position{0}, [&](const swim::Member& member) {
    if (member.is_live() || &member == &view_.get_self())
      nodes.push_back(NodeId(member.get_position()));
    return nodes.size() >= max_count;
  });
  return nodes;
}

bool EngineAdapter::is_expected_host(NodeId node) const {
  const swim::Member* member = view_.find(std::to_underlying(node));
  return member != nullptr && expected_hosts_.contains(member->get_record());
}

bool EngineAdapter::has_suspect_nodes() const {
  return view_.get_counts().live_count > view_.get_counts().alive_count;
}

// A message to a node that is not live is dropped; its recovery is reported as a loss of messages.
// One that exceeds the channel's capacity is repeated by the protocol's own timers.
void EngineAdapter::send_message(NodeId node, const agreement::Message& message,
                                 consensus::Delivery delivery) {
  if (!get_node_status(node).is_live()) return;
  if (delivery == consensus::Delivery::kReliable) {
    channel_.send_reliable(std::to_underlying(node), encode_message(message), now_);
  } else {
    channel_.send_best_effort(std::to_underlying(node), encode_message(message), now_);
  }
}

void EngineAdapter::publish_message(const agreement::Message& message) {
  host_.write_slot(kCommitNoticeSlot, encode_message(message), swim::Urgency::kUrgent);
}

}  // namespace rollcall::groups
