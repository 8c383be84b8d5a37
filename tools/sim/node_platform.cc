// Node: its clients, and the operating system as its services see it.

#include "tools/sim/node.h"

namespace rollcall::sim {
namespace {

using agent::ClientId;

// Of a name lookup, a file write or a client's read.
constexpr Duration kCompletionDelay = std::chrono::microseconds(100);

}  // namespace

ClientId Node::connect_client(ResponseHandler on_response, std::uint32_t pid, uid_t uid) {
  const agent::Caller caller{
      .id = ++last_client_, .pid = pid_t(pid), .uid = uid, .is_privileged = uid == 0};
  clients_[caller.id] = std::move(on_response);
  sidecar_.on_client_connected(caller);
  return caller.id;
}

void Node::send_bytes(ClientId client, Bytes message) {
  call_engine([this, client, message = std::move(message)](swim::Engine&, Instant now) {
    std::vector<Descriptor> descriptors;
    sidecar_.on_client_message(client, message, descriptors, now);
  });
}

void Node::send_request(ClientId client, const local::Request& request) {
  send_bytes(client, local::encode_request(request));
}

void Node::disconnect_client(ClientId client) {
  if (clients_.erase(client) > 0) post_event(agent::ClientDisconnected{client});
}

void Node::send_message(ClientId client, ByteView message, int /*descriptor*/) {
  if (is_connected(client)) clients_[client](local::decode_response(message).value().body);
}

void Node::notify_when_drained(ClientId client) {
  schedule_call(kCompletionDelay, [this, client](swim::Engine&, Instant now) {
    sidecar_.handle_event(agent::ClientDrained{client}, now);
  });
}

local::WallTime Node::get_wall_time() const {
  return local::WallTime(std::chrono::floor<local::WallTime::duration>(
      context_.scheduler.get_elapsed() + options_.wall_clock_offset));
}

void Node::resolve_host(const agent::Host& host, Callback<agent::SeedResolution> on_resolved) {
  const HostId id = parse_host_name(host.name);
  agent::SeedResolution resolution{.is_self = id == host_};
  if (id != host_) resolution.addresses = {to_address(id)};
  schedule_call(kCompletionDelay,
                [=](swim::Engine&, Instant now) { on_resolved(resolution, now); });
}

void Node::save_keys(const keys::Keyring& keys, Callback<const std::string&> on_saved) {
  schedule_call(kCompletionDelay, [=, this](swim::Engine&, Instant now) {
    context_.hosts[host_].key_file = keys;
    on_saved("", now);
  });
}

SimulatedGroupPlatform Node::make_group_platform() {
  SimulatedHost& system = context_.hosts[host_];
  return {system.agreement_files,
          {.get_local_time = [this] { return get_local_time(); },
           .schedule_call =
               [this](Duration delay, const std::function<void(Instant)>& action) {
                 schedule_call(delay, [action](swim::Engine&, Instant now) { action(now); });
               },
           .has_exited =
               [&system](std::uint32_t pid) { return system.find_exit_status(pid).has_value(); }},
          options_.settings.entropy[1]};
}

// The call also makes the agent read its process monitor's deadline again.
void Node::poll_processes() {
  call_engine([this](swim::Engine&, Instant now) { group_platform_.report_exits(now); });
}

void Node::publish_event(local::Event event) {
  call_engine([this, event = std::move(event)](swim::Engine&, Instant) {
    static_cast<agent::ServiceHost&>(sidecar_).publish_event(event);
  });
}

void Node::request_exit(int status) {
  context_.hosts[host_].agent_exit_status = status;
  pause_process();
  context_.scheduler.schedule_after({},
                                    [&context = context_, host = host_, node = weak_from_this()] {
                                      if (!node.expired()) context.end_agent(host);
                                    });
}

void Node::write_line(agent::LogCategory category, std::string_view text) {
  if (category >= agent::LogCategory::kWarning && context_.event_logger)
    context_.event_logger(host_, "warning: " + std::string(text));
}

}  // namespace rollcall::sim
