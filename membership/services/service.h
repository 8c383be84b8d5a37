#pragma once

#include <sys/types.h>

#include <string>
#include <variant>
#include <vector>

#include "codec/local/wire.h"
#include "membership/messaging/broadcast_sender.h"
#include "membership/services/client_connections.h"
#include "membership/services/config.h"
#include "membership/services/log.h"
#include "membership/services/status_snapshot.h"
#include "membership/swim/engine.h"
#include "transport/os/descriptor.h"

namespace rollcall::agent {

// The engine's events, as swim::Listener describes them.
struct NodeChanged {
  swim::Change change;
  NodeRecord node;
};
struct SlotUpdated {
  std::string owner;
  Generation generation;
  std::uint16_t slot;
  std::uint32_t version;
  Bytes payload;
};
struct IsolationChanged {
  bool isolated;
};
struct DiagnosticChanged {
  swim::Diagnostic diagnostic;
  bool is_active;
};
struct NameConflict {
  Address holder;
};
struct PingAnswered {
  std::string node;
  Rail rail;
  Duration round_trip;
  std::string network;  // the rail name of the one network that was pinged, or empty
};
struct UnicastReceived {
  std::uint64_t sender;
  Bytes payload;
};

// The agent's own events.
struct JoinRequested {};
struct LeaveRequested {
  std::string reason;
};
struct BroadcastDelivered {
  std::string sender;  // may be this node
  broadcast::Content content;
};
struct ClientDrained {
  ClientId client;
};
struct ClientDisconnected {
  ClientId client;
};

using Event = std::variant<NodeChanged, SlotUpdated, IsolationChanged, DiagnosticChanged,
                           NameConflict, PingAnswered, UnicastReceived, JoinRequested,
                           LeaveRequested, BroadcastDelivered, ClientDrained, ClientDisconnected>;

// The origin of one request, and so the destination of its responses.
struct Caller {
  ClientId id = 0;
  pid_t pid = 0;  // from the socket's peer credentials; zero if in an unrelated PID namespace
  uid_t uid = 0;
  bool is_privileged = false;  // root, or the agent's own user
  local::RequestId request_id = 0;
  // Valid during handle_request. One may arrive early, so only a request that has one removes it.
  std::vector<Descriptor>* descriptors = nullptr;
};

// One feature of the agent: a state machine with no clock, socket, thread or global. It is never
// called from inside the engine, so it may call the engine at any time.
class Service {
 public:
  virtual ~Service() = default;

  // run_timers() is called at the earliest deadline of the engine and of all services.
  [[nodiscard]] virtual Instant get_next_deadline() const { return kNever; }
  virtual void run_timers(Instant /*now*/) {}

  // Services receive each event in the order in which they were added, and see any correction
  // that an earlier one made. The first event is this node's kJoined.
  virtual void handle_event(Event& /*event*/, Instant /*now*/) {}
  // Returns whether this service takes the request, and so responds to it, now or later.
  virtual bool handle_request(const Caller&, const local::Request&, Instant /*now*/) {
    return false;
  }
  // Called from inside ServiceHost::publish_event, so it must not publish or call the engine.
  virtual void observe_event(const local::Event& /*event*/, Instant /*now*/) {}
  virtual void report_status(StatusSnapshot& /*snapshot*/) const {}
};

// What the agent provides to every service.
class ServiceHost : public SlotWriter {
 public:
  [[nodiscard]] virtual const Config& get_config() const = 0;
  [[nodiscard]] virtual swim::Engine& get_engine() = 0;
  [[nodiscard]] virtual Log& get_log() = 0;
  // This agent's start on the cluster clock, which jumps on a merge with an older cluster.
  [[nodiscard]] virtual Duration get_start_cluster_time() const = 0;
  [[nodiscard]] virtual StatusSnapshot collect_status() const = 0;

  // Delivers `content` to every live node, this one first. Returns false at the rate limit.
  virtual bool broadcast_message(const broadcast::Content& content) = 0;
  [[nodiscard]] virtual BroadcastSender& get_broadcast_sender() = 0;

  // Calls every service's handle_event, this one's too, before it returns.
  virtual void dispatch_event(Event event) = 0;
  // Numbers and timestamps an event for clients, and calls every service's observe_event.
  virtual void publish_event(local::Event event) = 0;
  // `descriptor` is passed with the response, and remains the service's.
  virtual void send_response(const Caller& caller, const local::Response& response,
                             int descriptor = kNoDescriptor) = 0;
};

// The response to a request for which broadcast_message returned false.
inline local::Refused make_rate_limit_error() {
  const auto window = std::chrono::floor<std::chrono::seconds>(BroadcastSender::kMinRetention);
  return {local::ErrorCode::kBusy, "a node sends at most " +
                                       std::to_string(broadcast::kBroadcastSlotCount) +
                                       " messages in " + std::to_string(window.count()) +
                                       " s; nothing was sent, so try again in a few seconds"};
}

}  // namespace rollcall::agent
