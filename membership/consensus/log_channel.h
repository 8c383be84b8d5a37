#pragma once

#include <utility>

#include "membership/consensus/log_store.h"

namespace rollcall::consensus {

// Sends log messages, each with this replica's identity and current term.
class LogChannel {
 public:
  using Body = decltype(agreement::LogMessage::body);

  LogChannel(const LogStore& log, Transport& transport) : log_(log), transport_(transport) {}

  void send_body(NodeId node, Body body) {
    transport_.send_message(node, make_message(std::move(body)), Delivery::kReliable);
  }
  void publish_body(Body body) { transport_.publish_message(make_message(std::move(body))); }

 private:
  [[nodiscard]] agreement::Message make_message(Body body) const {
    return agreement::LogMessage{log_.get_cluster_id(), log_.get_term(), log_.get_replica(),
                                 std::move(body)};
  }

  const LogStore& log_;
  Transport& transport_;
};

// What the components of one replica share. All of it outlives them.
struct ReplicaContext {
  const Settings& settings;
  const ClusterView& view;
  LogStore& log;
  LogChannel& channel;
};

}  // namespace rollcall::consensus
