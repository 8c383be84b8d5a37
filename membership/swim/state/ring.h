#pragma once

#include <vector>

#include "membership/swim/state/membership_view.h"

namespace rollcall::swim {

// This node's neighbours among the members, in the order of their names' hashes.
class Ring {
 public:
  explicit Ring(const MembershipView& view) : view_(view) {}

  // Call when the member at `position` has become alive or has ceased to be.
  void update_fingers(Position position, bool is_alive);
  [[nodiscard]] bool is_small_cluster() const {
    return view_.get_counts().live_count < kProtocol.small_cluster_size;
  }

  // The first alive member at or after each power of two from here, and the second alive member,
  // nearest first. The first is this node's observer.
  const std::vector<Contact>& get_fingers();
  // The alive member that this node observes.
  [[nodiscard]] const Member* get_predecessor() const;
  // Returns the two nearest live predecessors, whose crash this node detects first.
  [[nodiscard]] std::vector<Contact> get_monitored_peers() const;
  // Whether at most one alive member lies between `member` and this node.
  [[nodiscard]] bool is_observer_of(Position member) const;
  // Returns the members whose paths are kept warm: the fingers and the monitored peers.
  std::vector<Contact> get_neighbours();

 private:
  const MembershipView& view_;
  std::vector<Contact> fingers_;
  bool stale_ = true;
};

}  // namespace rollcall::swim
