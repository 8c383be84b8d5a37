#include "membership/services/keys/key_service.h"

namespace rollcall::agent {

using local::ErrorCode;
using local::Refused;

KeyService::KeyService(ServiceHost& host, Platform& platform, const NodeView& nodes,
                       const keys::Keyring& keys, std::uint64_t first_request_id)
    : host_(host),
      nodes_(nodes),
      store_(keys, host, host.get_log(),
             {.on_keys_changed =
                  [&host](const keys::Keyring& keyring) {
                    host.get_engine().set_cipher(PacketCipher(host.get_config().cluster, keyring));
                  },
              .save_keys =
                  [this, &platform](const keys::Keyring& keyring) {
                    platform.save_keys(keyring, [this](const std::string& error, Instant) {
                      store_.on_keys_saved(error);
                    });
                  }}),
      rotation_(nodes, store_, first_request_id,
                std::bind_front(&ServiceHost::broadcast_message, &host)) {}

void KeyService::handle_event(Event& event, Instant now) {
  if (const auto* message = std::get_if<BroadcastDelivered>(&event)) {
    const auto* request = std::get_if<broadcast::KeyRequest>(&message->content);
    if (request) store_.handle_request(message->sender, *request, now);
  } else if (const auto* update = std::get_if<SlotUpdated>(&event)) {
    if (update->slot != broadcast::kKeyAcksSlot) return;
    const auto acks = broadcast::decode_key_acks(update->payload);
    if (acks) rotation_.handle_acks(update->owner, *acks, now);
  } else if (const auto* changed = std::get_if<NodeChanged>(&event)) {
    if (!changed->node.status.is_live()) rotation_.check_completion(now);
  }
}

bool KeyService::handle_request(const Caller& caller, const local::Request& request, Instant now) {
  const auto* command = std::get_if<local::KeyCommand>(&request);
  if (command == nullptr) return false;
  const auto respond = [this, caller](const local::Response& response) {
    host_.send_response(caller, response);
  };
  const bool is_change = command->action != local::KeyAction::kList;
  // A user who can add a key can join the cluster from any host.
  if (is_change && !caller.is_privileged) {
    respond(
        Refused{ErrorCode::kInvalid, "only the agent's own user, or root, may change its keys"});
  } else if (is_change && nodes_.is_isolated()) {
    respond(Refused{ErrorCode::kWrongState, "this node is isolated; change the keys from another"});
  } else {
    rotation_.start_command(*command, respond, now);
  }
  return true;
}

void KeyService::report_status(StatusSnapshot& snapshot) const {
  snapshot.report.key_file = host_.get_config().key_file;
  snapshot.report.keys = store_.get_fingerprints();
  if (store_.get_save_error().empty()) return;
  snapshot.report.problems.push_back({"key-file", "", store_.get_save_error()});
}

}  // namespace rollcall::agent
