#pragma once

#include "membership/consensus/interfaces.h"
#include "membership/messaging/engine_link.h"
#include "membership/services/groups/service/expected_hosts.h"
#include "membership/services/service.h"

namespace rollcall::groups {

// The slot of the leader's published message.
inline constexpr std::uint16_t kCommitNoticeSlot = 1001;

// Presents the SWIM engine as the log's view and transport. It keeps no copy of the members.
class EngineAdapter final : public consensus::ClusterView, public consensus::Transport {
 public:
  using NodeId = consensus::NodeId;

  // `now` is the time of the owner's current call.
  EngineAdapter(agent::ServiceHost& host, const ExpectedHosts& expected_hosts, const Instant& now);

  static NodeId to_node_id(std::string_view name);

  [[nodiscard]] consensus::NodeStatus get_node_status(NodeId node) const override;
  [[nodiscard]] std::string get_node_name(NodeId node) const override;
  [[nodiscard]] std::vector<NodeId> list_live_nodes(std::size_t max_count) const override;
  [[nodiscard]] bool is_expected_host(NodeId node) const override;
  [[nodiscard]] bool has_suspect_nodes() const;

  void send_message(NodeId node, const agreement::Message& message,
                    consensus::Delivery delivery) override;
  void publish_message(const agreement::Message& message) override;

  agent::UnicastChannel& get_channel() { return channel_; }
  [[nodiscard]] const agent::UnicastChannel& get_channel() const { return channel_; }

 private:
  agent::ServiceHost& host_;
  const swim::MembershipView& view_;
  const ExpectedHosts& expected_hosts_;
  const Instant& now_;
  Instant started_at_;
  agent::EngineLink link_;
  agent::UnicastChannel channel_;
};

}  // namespace rollcall::groups
