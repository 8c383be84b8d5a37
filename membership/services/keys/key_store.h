#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "codec/broadcast/broadcast.h"
#include "codec/crypto/key_text.h"
#include "membership/messaging/slot_writer.h"
#include "membership/services/log.h"

namespace rollcall::agent {

// This node's keys. Applies each KeyRequest immediately, and publishes an ack once the key file is
// written.
class KeyStore {
 public:
  struct Callbacks {
    std::function<void(const keys::Keyring& keys)> on_keys_changed;
    // Asynchronous; completes with on_keys_saved(). At most one save is in progress.
    std::function<void(const keys::Keyring& keys)> save_keys;
  };

  KeyStore(keys::Keyring keys, SlotWriter& slots, Log& log, Callbacks callbacks);

  void handle_request(const std::string& sender, const broadcast::KeyRequest& request, Instant now);
  // `error` is empty if the file was written.
  void on_keys_saved(const std::string& error);

  // Returns why `request` cannot be applied; empty if it is valid.
  [[nodiscard]] std::string validate_request(const broadcast::KeyRequest& request) const;
  // The first is the primary key.
  [[nodiscard]] std::vector<std::uint32_t> get_fingerprints() const;
  [[nodiscard]] const std::string& get_save_error() const { return save_error_; }

 private:
  void apply_request(const std::string& sender, const broadcast::KeyRequest& request);
  void save_or_acknowledge();

  keys::Keyring keys_;
  keys::Keyring keys_on_disk_;
  keys::Keyring keys_being_saved_;  // empty between saves
  std::string save_error_;
  SlotWriter& slots_;
  Log& log_;
  Callbacks callbacks_;
  std::vector<broadcast::KeyAcks::Ack> acks_;  // oldest first
  std::size_t unpublished_count_ = 0;          // at the end of acks_
  std::string lock_owner_;
  Instant lock_expiry_;
};

}  // namespace rollcall::agent
