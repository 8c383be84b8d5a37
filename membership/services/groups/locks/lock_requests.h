#pragma once

#include "membership/services/groups/local/proposer.h"
#include "membership/services/groups/locks/lease_renewer.h"

namespace rollcall::groups {

// The lock claims of this node's clients. A release is proposed as confirmed only on the client's
// word or its process's exit; any other end lets the lease expire first.
class LockRequests {
 public:
  LockRequests(const Context& context, std::uint64_t& query_counter)
      : context_(context), renewer_(context, query_counter) {}

  void handle_request(RequestKey key, const local::AcquireLock& request, Instant now);
  void handle_request(RequestKey key, const local::ReleaseLock& request, Instant now);
  void release_claim(std::uint64_t claim_id, Instant now);
  void remove_client(std::uint64_t client);
  void handle_renewal_reply(NodeId voter, const agreement::RenewalReply& reply, Instant now);

  // Compares the claims with the state and the time.
  void collect_commands(PendingChanges& changes, Instant now);
  // When to call collect_commands() although nothing has changed.
  [[nodiscard]] Instant get_next_deadline() const;
  LeaseRenewer& get_renewer() { return renewer_; }
  [[nodiscard]] const LeaseRenewer& get_renewer() const { return renewer_; }

 private:
  enum class Phase : std::uint8_t { kActive, kAbandoned, kReleased };
  struct Claim {
    local::AcquireLock request;     // its token is set once the client may have a lease
    std::optional<RequestKey> key;  // empty while the client is disconnected, and at the end
    Phase phase = Phase::kActive;
    // Of the wait, of the lease, or after the end, of this entry.
    Instant deadline = kNever;
  };

  [[nodiscard]] std::optional<local::Refused> check_request(
      const local::AcquireLock& request) const;
  [[nodiscard]] std::optional<local::Refused> check_claim(const Claim& claim, Instant now) const;
  void end_claim(Claim& claim, Phase phase, const local::Refused& error, Instant now);
  [[nodiscard]] agreement::NodeScopedId make_id(std::uint64_t claim_id) const {
    return {context_.settings.self, claim_id};
  }

  Context context_;
  LeaseRenewer renewer_;
  std::map<std::uint64_t, Claim> claims_;
  Instant resume_deadline_ = kNever;  // for claims that a previous agent made
};

}  // namespace rollcall::groups
