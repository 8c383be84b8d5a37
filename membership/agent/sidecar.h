#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "membership/services/platform.h"
#include "membership/services/service.h"

namespace rollcall::agent {

// The agent without its I/O: an engine, and a list of services that receive its events and the
// clients' requests. It knows no feature; standard_services.cc has the list.
//
// As with the engine, the caller supplies a monotonic `now`. After any call, schedule run_timers()
// at get_next_deadline().
class Sidecar final : public ServiceHost, private swim::Listener {
 public:
  // All of these outlive the sidecar.
  struct Dependencies {
    swim::Network& network;
    ClientConnections& clients;
    Platform& platform;
    Log& log;
  };

  // Add the services before any other call.
  Sidecar(const Config& config, const swim::Settings& settings, const keys::Keyring& keys,
          const Dependencies& dependencies, Instant now);
  ~Sidecar() override;

  template <typename ServiceType, typename... Arguments>
  ServiceType& add_service(Arguments&&... arguments) {
    services_.push_back(std::make_unique<ServiceType>(std::forward<Arguments>(arguments)...));
    return static_cast<ServiceType&>(*services_.back());
  }

  [[nodiscard]] Instant get_next_deadline() const;
  void run_timers(Instant now);

  // Runs `action`, which may call the engine or a service, then dispatches the queued events.
  void run_action(Instant now, const auto& action) {
    now_ = now;
    action(engine_);
    dispatch_queued_events();
  }
  void handle_event(Event event, Instant now);

  void on_client_connected(const Caller& client) { callers_[client.id] = client; }
  // `message` is aligned to 8 bytes.
  void on_client_message(ClientId client, ByteView message, std::vector<Descriptor>& descriptors,
                         Instant now);

  [[nodiscard]] const Config& get_config() const override { return config_; }
  [[nodiscard]] swim::Engine& get_engine() override { return engine_; }
  [[nodiscard]] Log& get_log() override { return dependencies_.log; }
  [[nodiscard]] StatusSnapshot collect_status() const override;

 private:
  [[nodiscard]] Duration get_cluster_time() const override {
    return engine_.get_cluster_time(now_);
  }
  [[nodiscard]] Duration get_start_cluster_time() const override {
    return get_cluster_time() - (now_ - start_);
  }
  void write_slot(std::uint16_t slot, ByteView payload, swim::Urgency urgency) override {
    engine_.write_slot(slot, payload, urgency, now_);
  }
  bool broadcast_message(const broadcast::Content& content) override;
  [[nodiscard]] BroadcastSender& get_broadcast_sender() override { return broadcast_sender_; }
  void dispatch_event(Event event) override;
  void publish_event(local::Event event) override;
  void send_response(const Caller& caller, const local::Response& response,
                     int descriptor) override;

  // The engine is not reentrant, so its events wait until the call into it has returned.
  void on_node_changed(swim::Change change, const NodeRecord& node) override {
    queue_.emplace_back(NodeChanged{change, node});
  }
  void on_slot_updated(const NodeRecord& owner, const swim::SlotView& entry) override {
    queue_.emplace_back(SlotUpdated{owner.name, owner.generation, entry.slot, entry.version,
                                    Bytes(std::from_range, entry.payload)});
  }
  void on_isolation_changed(bool isolated) override {
    queue_.emplace_back(IsolationChanged{isolated});
  }
  void on_diagnostic_changed(const swim::Diagnostic& diagnostic, bool is_active) override {
    queue_.emplace_back(DiagnosticChanged{diagnostic, is_active});
  }
  void on_name_conflict(const Address& holder) override {
    queue_.emplace_back(NameConflict{holder});
  }
  void on_ping_answered(const NodeRecord& node, Rail rail, Duration round_trip) override {
    queue_.emplace_back(PingAnswered{node.name, rail, round_trip});
  }
  void on_network_ping_answered(const NodeRecord& node, const NetworkRail& network,
                                Duration round_trip) override {
    queue_.emplace_back(PingAnswered{node.name, Rail::kUdp, round_trip, network.get_rail_name()});
  }
  void on_unicast(std::uint64_t sender, ByteView payload) override {
    queue_.emplace_back(UnicastReceived{sender, Bytes(std::from_range, payload)});
  }

  void dispatch_queued_events();
  void dispatch_request(Caller caller, ByteView message);
  void disconnect_client(ClientId client);

  const Config& config_;
  Dependencies dependencies_;
  const Instant start_;
  Instant now_;
  std::uint64_t event_count_ = 0;
  std::map<ClientId, Caller> callers_;
  std::deque<Event> queue_;  // empty between calls
  swim::Engine engine_;
  BroadcastSender broadcast_sender_;
  std::vector<std::unique_ptr<Service>> services_;
};

}  // namespace rollcall::agent
