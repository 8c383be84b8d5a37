#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "codec/broadcast/broadcast.h"
#include "codec/local/request.h"
#include "codec/local/response.h"
#include "membership/services/keys/key_store.h"
#include "membership/services/nodes/node_view.h"

namespace rollcall::agent {

// Coordinates one key command at a time across the cluster, and collects every live node's ack.
//
// A node that cannot decrypt a peer's packets marks it failed. So `use` and `remove` first lock
// every node, which excludes a concurrent command, and proceed only if no node would be isolated.
class KeyRotation {
 public:
  static constexpr Duration kMaxTimeout = std::chrono::minutes(10);
  static constexpr Duration kRetransmitInterval = std::chrono::seconds(1);

  using ResponseCallback = std::function<void(const local::Response& response)>;
  // Sends the request to every node, including this one. Returns false if rate-limited.
  using BroadcastCallback = std::function<bool(const broadcast::KeyRequest& request)>;

  // Request ids start at `first_id`, which should be far from every other node's range.
  KeyRotation(const NodeView& nodes, const KeyStore& local_keys, std::uint64_t first_id,
              BroadcastCallback broadcast);

  void start_command(const local::KeyCommand& command, ResponseCallback send_response, Instant now);
  void handle_acks(const std::string& node, const broadcast::KeyAcks& acks, Instant now);
  // Call after a membership change.
  void check_completion(Instant now);

  [[nodiscard]] Instant get_next_deadline() const;
  void run_timers(Instant now);

 private:
  struct Reply {
    std::vector<std::uint32_t> fingerprints;
    std::string error;
  };
  struct PendingCommand {
    broadcast::KeyRequest final_request;
    broadcast::KeyRequest request;  // in flight
    ResponseCallback send_response;
    Instant deadline;
    Instant retransmit_at;
    std::map<std::string, Reply> replies;
  };

  void send_request(broadcast::KeyRequest request, Instant now);
  void finish_phase(Instant now);
  void release_lock(Instant now);
  [[nodiscard]] local::KeyReport build_report() const;
  [[nodiscard]] std::string get_reply_error(const Reply& reply) const;

  const NodeView& nodes_;
  const KeyStore& local_keys_;
  std::uint64_t next_id_;
  BroadcastCallback broadcast_;
  std::optional<PendingCommand> pending_;
  Instant unlock_at_ = kNever;  // the next attempt to release a lock
};

}  // namespace rollcall::agent
