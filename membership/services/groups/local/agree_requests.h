#pragma once

#include "membership/services/groups/local/epoch_requests.h"

namespace rollcall::groups {

// The `agree` calls of this node's workers. A call is stored before it is contributed, and stays
// until its outcome is delivered, so neither a timeout nor an agent's restart skips a round.
class AgreeRequests {
 public:
  AgreeRequests(const Context& context, LocalWorkers& workers, PendingRequests& requests,
                EpochRequests& epochs)
      : context_(context), workers_(workers), requests_(requests), epochs_(epochs) {}

  // Returns false if the call only waits for other local members, so nothing is to be collected.
  bool handle_request(RequestKey key, const local::Agree& request, Instant now);
  void handle_request(RequestKey key, const local::ConfirmAgreed& request, Instant now);

  // Stores in one write that the waiting calls get their outcomes. Call it before they are polled.
  void mark_outcomes_delivered();
  // Adds this node's aggregate for each group's current round.
  void collect_contributions(PendingChanges& changes, Instant now);
  // When to call collect_contributions() although nothing has changed.
  [[nodiscard]] Instant get_next_deadline() const { return deadline_; }

 private:
  // A round in which only some local members have called.
  struct IncompleteRound {
    std::uint64_t round = 0;
    Instant since;
    std::size_t missing_count = 0;
  };

  bool count_call(const Membership& membership, const agreement::AgreeCall& call);
  bool refuse_call(RequestKey key, std::uint64_t instance, const Membership& membership);
  bool poll_call(RequestKey key, const local::Agree& request, Instant now);
  void send_outcome(RequestKey key, const Membership& membership, std::uint64_t cached_epoch);

  Context context_;
  LocalWorkers& workers_;
  PendingRequests& requests_;
  EpochRequests& epochs_;
  std::map<std::string, IncompleteRound, std::less<>> incomplete_rounds_;  // by group
  Instant deadline_ = kNever;
};

}  // namespace rollcall::groups
