#pragma once

#include <boost/circular_buffer.hpp>
#include <optional>

#include "membership/swim/state/membership_view.h"

namespace rollcall::swim {

// Expires the records of dead members and remembers the expired instances. A node across a
// partition keeps its records longer, and merging them must not repeat the events.
class Tombstones {
 public:
  explicit Tombstones(MembershipView& view) : view_(view) {}

  // Removes the records of dead members that exceed the age limit or the count limit.
  void remove_expired();
  // Returns the latest generation at `position` whose record has expired, if any.
  [[nodiscard]] std::optional<Generation> find_expired(Position position) const;

 private:
  void drop_oldest(bool (*is_kind)(Status), std::size_t max_count, Duration lifetime);

  MembershipView& view_;
  boost::circular_buffer_space_optimized<std::pair<Position, Generation>> expired_{8192};
};

}  // namespace rollcall::swim
