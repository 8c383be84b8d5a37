#include "membership/services/keys/key_rotation.h"

#include <algorithm>
#include <utility>

#include "membership/services/service.h"

namespace rollcall::agent {
namespace {

using broadcast::KeyRequest;
using local::ErrorCode;
using local::KeyAction;
using local::KeyReport;
using local::Refused;
using Step = KeyRequest::Step;

KeyRequest to_key_request(const local::KeyCommand& command) {
  switch (command.action) {
    case KeyAction::kAdd: return {.step = Step::kAdd, .key = command.key};
    case KeyAction::kUse: return {.step = Step::kUse, .fingerprint = command.fingerprint};
    case KeyAction::kRemove: return {.step = Step::kRemove, .fingerprint = command.fingerprint};
    case KeyAction::kList: break;
  }
  return {};
}

void count_keys(std::vector<KeyReport::KeyUsage>& keys,
                const std::vector<std::uint32_t>& fingerprints) {
  for (const std::uint32_t fingerprint : fingerprints) {
    auto key = std::ranges::find(keys, fingerprint, &KeyReport::KeyUsage::fingerprint);
    if (key == keys.end()) key = keys.insert(key, {fingerprint});
    ++key->holder_count;
    if (fingerprint == fingerprints.front()) ++key->user_count;
  }
}

}  // namespace

KeyRotation::KeyRotation(const NodeView& nodes, const KeyStore& local_keys, std::uint64_t first_id,
                         BroadcastCallback broadcast)
    : nodes_(nodes),
      local_keys_(local_keys),
      next_id_(first_id),
      broadcast_(std::move(broadcast)) {}

void KeyRotation::start_command(const local::KeyCommand& command, ResponseCallback send_response,
                                Instant now) {
  if (pending_) {
    return send_response(
        Refused{ErrorCode::kBusy, "another key command is in progress; try again soon"});
  }
  if (command.timeout > kMaxTimeout) {
    return send_response(Refused{ErrorCode::kTooLarge, "a key command's timeout is at most 10m"});
  }
  const KeyRequest final_request = to_key_request(command);
  if (std::string error = local_keys_.validate_request(final_request); !error.empty()) {
    return send_response(Refused{ErrorCode::kWrongState, std::move(error)});
  }
  pending_ = {.final_request = final_request,
              .send_response = std::move(send_response),
              .deadline = now + command.timeout};
  const bool needs_lock = final_request.step == Step::kUse || final_request.step == Step::kRemove;
  send_request(needs_lock ? KeyRequest{.step = Step::kLock, .lock_duration = command.timeout}
                          : final_request,
               now);
}

void KeyRotation::handle_acks(const std::string& node, const broadcast::KeyAcks& acks,
                              Instant now) {
  if (!pending_) return;
  const auto ack =
      std::ranges::find(acks.acks, pending_->request.id, &broadcast::KeyAcks::Ack::request_id);
  if (ack == acks.acks.end()) return;
  pending_->replies[node] = {acks.fingerprints, ack->error};
  check_completion(now);
}

void KeyRotation::check_completion(Instant now) {
  if (!pending_ || pending_->replies.size() < nodes_.get_live_count()) return;
  const bool all_replied = std::ranges::all_of(nodes_.get_nodes(), [this](const auto& node) {
    return !node.second.member.status.is_live() || pending_->replies.contains(node.first);
  });
  if (all_replied) finish_phase(now);
}

Instant KeyRotation::get_next_deadline() const {
  return pending_ ? std::min(pending_->deadline, pending_->retransmit_at) : unlock_at_;
}

void KeyRotation::run_timers(Instant now) {
  if (now < get_next_deadline()) return;
  if (!pending_) return release_lock(now);
  if (now >= pending_->deadline) return finish_phase(now);
  pending_->retransmit_at = now + kRetransmitInterval;
  broadcast_(pending_->request);
}

void KeyRotation::send_request(KeyRequest request, Instant now) {
  request.id = next_id_++;
  pending_->request = request;
  pending_->replies.clear();
  pending_->retransmit_at = now + kRetransmitInterval;
  if (broadcast_(request)) return;
  if (request.step == Step::kUse || request.step == Step::kRemove) release_lock(now);
  std::exchange(pending_, std::nullopt)->send_response(make_rate_limit_error());
}

void KeyRotation::finish_phase(Instant now) {
  const KeyReport outcome = build_report();
  if (pending_->request.step == Step::kLock) {
    if (outcome.unconfirmed.empty()) return send_request(pending_->final_request, now);
    release_lock(now);
  }
  std::exchange(pending_, std::nullopt)->send_response(outcome);
}

// Any request from this node releases its lock. Retries at the rate limit.
void KeyRotation::release_lock(Instant now) {
  unlock_at_ = broadcast_({.id = next_id_++}) ? kNever : now + kRetransmitInterval;
}

KeyReport KeyRotation::build_report() const {
  KeyReport report;
  for (const auto& [name, node] : nodes_.get_nodes()) {
    if (!node.member.status.is_live()) continue;
    ++report.node_count;
    std::string reason = "no answer";
    if (const auto reply = pending_->replies.find(name); reply != pending_->replies.end()) {
      count_keys(report.keys, reply->second.fingerprints);
      reason = get_reply_error(reply->second);
    }
    if (reason.empty()) continue;
    if (pending_->request.step == Step::kLock) reason += "; no node was changed";
    report.unconfirmed.push_back({name, std::move(reason)});
  }
  return report;
}

std::string KeyRotation::get_reply_error(const Reply& reply) const {
  if (!reply.error.empty() || pending_->request.step != Step::kLock) return reply.error;
  const KeyRequest& final_request = pending_->final_request;
  const auto key = std::ranges::find(reply.fingerprints, final_request.fingerprint);
  const bool has_key = key != reply.fingerprints.end();
  if (final_request.step == Step::kUse && !has_key)
    return "lacks the key: run 'rollcall key add' again";
  if (final_request.step == Step::kRemove && has_key && key == reply.fingerprints.begin()) {
    return "still uses the key: run 'rollcall key use' again";
  }
  return {};
}

}  // namespace rollcall::agent
