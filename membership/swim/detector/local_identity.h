#pragma once

#include <functional>

#include "membership/swim/detector/local_health.h"
#include "membership/swim/dissemination/disseminator.h"

namespace rollcall::swim {

struct LocalIdentityDependencies {
  const Instant& now_;
  Listener& listener_;
  Counters& counters_;
  const MembershipView& view_;
  LocalHealth& health_;
  PacketChannel& channel_;
  Disseminator& disseminator_;
};

// Maintains this node's own record: publishes updates, refutes reports of its failure, and resolves
// name conflicts.
class LocalIdentity : LocalIdentityDependencies {
 public:
  explicit LocalIdentity(LocalIdentityDependencies dependencies)
      : LocalIdentityDependencies(dependencies) {}

  // If `mutate` changes the record, increments the incarnation and disseminates the record.
  void update_record(const std::function<void(NodeRecord&)>& mutate);
  [[nodiscard]] bool has_left() const { return !view_.get_self().is_live(); }

  // Handles a peer's record of `holder`, an instance with this node's name.
  void handle_reported_status(const Contact& holder, peer::ReportedStatus reported_status);
  // Whether an earlier holder of the name may still be alive. This node does not join until that is
  // resolved, as its later generation would replace the holder.
  [[nodiscard]] bool has_name_conflict() const { return now_ < conflict_until_; }
  // Returns whether this node must stop, given an ack from an agent with the same name.
  [[nodiscard]] bool should_yield_to(const Contact& conflicting_node) const {
    return conflicting_node == conflicting_node_;
  }

  // Returns the generation that this node would get if it started now.
  [[nodiscard]] Generation read_generation_clock() const;
  // Called before joining. If the wall clock is behind the seed's, raises the generation, so that
  // it supersedes this node's previous instance even if the seed never heard of that.
  void adopt_generation_clock(Generation seed_clock);

 private:
  void refute_status(peer::ReportedStatus reported_status);
  void start_generation_after(Generation generation, bool was_failed);

  Incarnation min_unfailed_incarnation_{};  // the first that no known verdict covers
  Generation first_generation_ = view_.get_self().get_record().generation;
  Instant started_at_ = now_;
  Contact conflicting_node_;
  Instant conflict_until_ = kDistantPast;
  TokenBucket conflict_ping_limiter_{kProtocol.conflict_ping_rate};
};

}  // namespace rollcall::swim
