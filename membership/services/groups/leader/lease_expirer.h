#pragma once

#include "membership/consensus/retry_timer.h"
#include "membership/services/groups/context.h"

namespace rollcall::groups {

// Finds out when the leases of revoked tokens end. A voter that has applied a revocation renews
// that token no more, and every renewal took a quorum. So no lease outlasts the latest renewal that
// a quorum of such voters reports.
class LeaseExpirer {
 public:
  LeaseExpirer(const Context& context, std::uint64_t& query_counter)
      : context_(context), query_counter_(query_counter) {}

  void on_state_changed();
  // `configured_at` is when this node applied the committed configuration. Renewals by earlier
  // voters began before then.
  void handle_reply(NodeId voter, const agreement::ExpiryReply& reply, Instant configured_at,
                    Instant now);
  // Returns the tokens whose leases have ended.
  std::vector<std::uint64_t> collect_tokens(Instant now);
  [[nodiscard]] Instant get_next_deadline() const;

 private:
  struct Query {
    agreement::ExpiryQuery message;
    agreement::LogPosition configuration;
    consensus::Votes replies;
    Instant expiry{};
  };

  Context context_;
  std::uint64_t& query_counter_;
  std::map<std::uint64_t, Instant> expiries_;  // of each revoked token; kNever until known
  std::optional<Query> query_;
  consensus::RetryTimer retry_timer_{std::chrono::milliseconds(20), std::chrono::milliseconds(500)};
};

}  // namespace rollcall::groups
