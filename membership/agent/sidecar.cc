#include "membership/agent/sidecar.h"

#include <algorithm>
#include <utility>

namespace rollcall::agent {

using local::ErrorCode;

Sidecar::Sidecar(const Config& config, const swim::Settings& settings, const keys::Keyring& keys,
                 const Dependencies& dependencies, Instant now)
    : config_(config),
      dependencies_(dependencies),
      start_(now),
      now_(now),
      engine_(settings, PacketCipher(config.cluster, keys), dependencies.network, *this, now),
      broadcast_sender_(*this, settings.entropy[2]) {}

// A service may refer to those that were added before it.
Sidecar::~Sidecar() {
  while (!services_.empty()) services_.pop_back();
}

Instant Sidecar::get_next_deadline() const {
  Instant deadline = std::min(engine_.get_next_deadline(), broadcast_sender_.get_next_deadline());
  for (const auto& service : services_) deadline = std::min(deadline, service->get_next_deadline());
  return deadline;
}

void Sidecar::run_timers(Instant now) {
  run_action(now, [now](swim::Engine& engine) { engine.run_timers(now); });
  broadcast_sender_.run_timers(now);
  for (const auto& service : services_) service->run_timers(now);
  dispatch_queued_events();
}

void Sidecar::handle_event(Event event, Instant now) {
  run_action(now, [&](swim::Engine&) { queue_.push_back(std::move(event)); });
}

void Sidecar::dispatch_queued_events() {
  for (; !queue_.empty(); queue_.pop_front()) dispatch_event(std::move(queue_.front()));
}

void Sidecar::dispatch_event(Event event) {
  if (const auto* disconnected = std::get_if<ClientDisconnected>(&event)) {
    callers_.erase(disconnected->client);
  }
  for (const auto& service : services_) service->handle_event(event, now_);
}

void Sidecar::publish_event(local::Event event) {
  event.seq = ++event_count_;
  event.time = dependencies_.platform.get_wall_time();
  for (const auto& service : services_) service->observe_event(event, now_);
}

bool Sidecar::broadcast_message(const broadcast::Content& content) {
  if (!broadcast_sender_.can_send(now_)) return false;
  broadcast_sender_.send_message(content, now_);
  dispatch_event(BroadcastDelivered{config_.name, content});
  return true;
}

StatusSnapshot Sidecar::collect_status() const {
  using enum MetricSample::Type;
  StatusSnapshot snapshot{
      .samples = {{kCounter, "events", "Events published by this agent.", event_count_},
                  {kGauge, "clients", "Connections to the socket.", callers_.size()},
                  {kGauge, "queued_client_bytes", "Bytes queued for clients.",
                   dependencies_.clients.get_queued_bytes()}}};
  for (const auto& service : services_) service->report_status(snapshot);
  dependencies_.platform.report_status(snapshot);
  return snapshot;
}

void Sidecar::on_client_message(ClientId client, ByteView message,
                                std::vector<Descriptor>& descriptors, Instant now) {
  const auto entry = callers_.find(client);
  if (entry == callers_.end()) return;
  Caller caller = entry->second;
  caller.descriptors = &descriptors;
  run_action(now, [&](swim::Engine&) { dispatch_request(caller, message); });
}

void Sidecar::dispatch_request(Caller caller, ByteView message) {
  if (dependencies_.clients.is_over_limit(caller.id)) return disconnect_client(caller.id);
  const auto request = local::decode_request(message);
  caller.request_id = request ? request->id : request.error().id;
  if (!request) {
    send_response(caller, request.error().body, kNoDescriptor);
    if (request.error().body.code != ErrorCode::kUnsupported) disconnect_client(caller.id);
    return;
  }
  for (const auto& service : services_) {
    if (service->handle_request(caller, request->body, now_)) return;
  }
  send_response(caller, local::Refused{ErrorCode::kUnsupported, "this agent has no such service"},
                kNoDescriptor);
}

void Sidecar::send_response(const Caller& caller, const local::Response& response, int descriptor) {
  if (dependencies_.clients.is_over_limit(caller.id)) return disconnect_client(caller.id);
  dependencies_.clients.send_message(caller.id, local::encode_response(response, caller.request_id),
                                     descriptor);
}

void Sidecar::disconnect_client(ClientId client) {
  dependencies_.clients.close_connection(client);
  queue_.emplace_back(ClientDisconnected{client});
}

}  // namespace rollcall::agent
