#pragma once

#include <set>

#include "membership/services/groups/context.h"

namespace rollcall::groups {

// A voter's side of leases: it renews tokens until it has applied their revocation, and remembers
// until when. That is not stored, so a new agent assumes a renewal at the moment that it started.
class LeaseVoter {
 public:
  explicit LeaseVoter(const Context& context) : context_(context) {}

  void handle_renewal(NodeId holder, const agreement::RenewalRequest& request);
  void handle_expiry_query(NodeId leader, const agreement::ExpiryQuery& query, Instant now);

 private:
  [[nodiscard]] bool has_ballot(agreement::Ballot ballot) const;
  bool is_revoked(std::uint64_t token);

  Context context_;
  std::map<std::uint64_t, Duration> expiries_;  // by token, on the boot clock
  Duration overflow_expiry_{};                  // of the tokens beyond the capacity of expiries_
  std::set<std::uint64_t> valid_tokens_;        // at state_version_
  std::uint64_t state_version_ = 0;
};

}  // namespace rollcall::groups
