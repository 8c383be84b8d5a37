#pragma once

#include <set>

#include "membership/services/groups/context.h"

namespace rollcall::groups {

// Renews all of this node's leases together, directly with a quorum of the voters. A lease runs
// from the moment that its request is sent, so no delay can extend it.
class LeaseRenewer {
 public:
  struct Renewal {
    std::set<std::uint64_t> tokens;
    Duration boot_expiry{};  // on CLOCK_BOOTTIME
    Instant expiry;
  };

  LeaseRenewer(const Context& context, std::uint64_t& query_counter)
      : context_(context), query_counter_(query_counter) {}

  void set_tokens(std::set<std::uint64_t> tokens, Instant now);
  // For a client that has reconnected.
  void request_renewal(Instant now) {
    if (!tokens_.empty()) renew_at_ = now;
  }
  // Returns the renewal if this reply completes it.
  std::optional<Renewal> handle_reply(NodeId voter, const agreement::RenewalReply& reply);
  void run_timers(Instant now);
  [[nodiscard]] Instant get_next_deadline() const;

 private:
  struct Attempt {
    agreement::RenewalRequest request;
    Renewal renewal;
    consensus::Votes replies;
    Instant retry_at;  // it is then sent reliably, to every voter that has not replied
    Instant timeout_at;
  };

  void start_attempt(Instant now);

  Context context_;
  std::uint64_t& query_counter_;
  std::set<std::uint64_t> tokens_;
  std::optional<Attempt> attempt_;
  Instant renew_at_ = kNever;
};

}  // namespace rollcall::groups
