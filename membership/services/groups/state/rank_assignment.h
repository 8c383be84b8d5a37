#pragma once

#include "codec/agreement/state.h"

namespace rollcall::groups {

// Whether the applicant gave a size, and the group has another.
inline bool has_size_conflict(const agreement::Group& group,
                              const agreement::Applicant& applicant) {
  return applicant.group_size != 0 && group.size != 0 && applicant.group_size != group.size;
}

// Removes from `group.applicants` those that get a rank beside `members`, and returns them with it.
// Workers that claim a rank come first, then workers without one, then spares; each in join order.
std::vector<agreement::Member> assign_ranks(
    agreement::Group& group, const std::vector<std::shared_ptr<const agreement::Member>>& members);

}  // namespace rollcall::groups
