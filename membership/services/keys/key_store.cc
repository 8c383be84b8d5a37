#include "membership/services/keys/key_store.h"

#include <algorithm>
#include <utility>

namespace rollcall::agent {
namespace {

using broadcast::KeyAcks;
using broadcast::KeyRequest;
using Step = KeyRequest::Step;

std::uint32_t get_target_fingerprint(const KeyRequest& request) {
  return request.step == Step::kAdd ? compute_fingerprint(request.key) : request.fingerprint;
}

}  // namespace

KeyStore::KeyStore(keys::Keyring keys, SlotWriter& slots, Log& log, Callbacks callbacks)
    : keys_(std::move(keys)),
      keys_on_disk_(keys_),
      slots_(slots),
      log_(log),
      callbacks_(std::move(callbacks)) {}

void KeyStore::handle_request(const std::string& sender, const KeyRequest& request, Instant now) {
  // Ignore duplicates: requests are retransmitted for slow or new nodes.
  if (std::ranges::count(acks_, request.id, &KeyAcks::Ack::request_id) != 0) return;

  std::string error = validate_request(request);
  if (sender == lock_owner_ || now >= lock_expiry_) lock_owner_.clear();
  if (request.step == Step::kLock && !lock_owner_.empty()) {
    error = lock_owner_ + " is changing the keys too; try again when it is done";
  } else if (request.step == Step::kLock) {
    lock_owner_ = sender;
    lock_expiry_ = now + request.lock_duration;
  } else if (request.step != Step::kReport && error.empty()) {
    apply_request(sender, request);
  }

  if (acks_.size() == KeyAcks::kMaxAcks) acks_.erase(acks_.begin());
  acks_.push_back({request.id, error.substr(0, KeyAcks::kMaxErrorBytes)});
  unpublished_count_ = std::min(unpublished_count_ + 1, acks_.size());
  if (!keys_being_saved_.empty()) return;
  save_error_.clear();  // each request retries the save
  save_or_acknowledge();
}

void KeyStore::on_keys_saved(const std::string& error) {
  if (error.empty()) keys_on_disk_ = keys_being_saved_;
  keys_being_saved_.clear();
  save_error_ = error;
  if (!error.empty()) log_.write_line(LogCategory::kWarning, error);
  save_or_acknowledge();
}

std::string KeyStore::validate_request(const KeyRequest& request) const {
  const auto key = std::ranges::find(keys_, get_target_fingerprint(request), compute_fingerprint);
  const std::string name = "key " + keys::format_fingerprint(get_target_fingerprint(request));
  if (request.step == Step::kAdd && key == keys_.end() && keys_.size() == keys::kMaxKeys) {
    return "there are " + std::to_string(keys::kMaxKeys) + " keys already; remove one first";
  }
  if (request.step == Step::kAdd && key != keys_.end() && *key != request.key) {
    return "another key has the fingerprint of " + name + "; make a new one";
  }
  if (request.step == Step::kUse && key == keys_.end()) {
    return name + " is not installed; add it first with 'rollcall key add'";
  }
  if (request.step == Step::kRemove && key == keys_.begin()) {
    return name + " is in use; switch to another first with 'rollcall key use'";
  }
  return {};
}

std::vector<std::uint32_t> KeyStore::get_fingerprints() const {
  std::vector<std::uint32_t> result(keys_.size());
  std::ranges::transform(keys_, result.begin(), compute_fingerprint);
  return result;
}

void KeyStore::apply_request(const std::string& sender, const KeyRequest& request) {
  const auto key = std::ranges::find(keys_, get_target_fingerprint(request), compute_fingerprint);
  std::string outcome;
  if (request.step == Step::kAdd && key == keys_.end()) {
    keys_.push_back(request.key);
    outcome = " added";
  } else if (request.step == Step::kUse && key != keys_.begin()) {
    std::rotate(keys_.begin(), key, key + 1);
    outcome = " in use";
  } else if (request.step == Step::kRemove && key != keys_.end()) {
    keys_.erase(key);
    outcome = " removed";
  } else {
    return;
  }
  callbacks_.on_keys_changed(keys_);
  log_.write_line(LogCategory::kInfo,
                  "key " + keys::format_fingerprint(get_target_fingerprint(request)) + outcome +
                      ", requested by " + sender);
}

void KeyStore::save_or_acknowledge() {
  if (keys_ != keys_on_disk_ && save_error_.empty()) {
    keys_being_saved_ = keys_;
    return callbacks_.save_keys(keys_);
  }
  for (; unpublished_count_ > 0; --unpublished_count_) {
    std::string& error = acks_[acks_.size() - unpublished_count_].error;
    if (error.empty()) error = save_error_.substr(0, KeyAcks::kMaxErrorBytes);
  }
  slots_.write_slot(broadcast::kKeyAcksSlot,
                    broadcast::encode_key_acks(KeyAcks{get_fingerprints(), acks_}),
                    swim::Urgency::kBulk);
}

}  // namespace rollcall::agent
