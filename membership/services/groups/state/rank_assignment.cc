#include "membership/services/groups/state/rank_assignment.h"

#include <algorithm>

namespace rollcall::groups {

using agreement::Applicant;
using agreement::kNoRank;
using agreement::Member;

std::vector<Member> assign_ranks(agreement::Group& group,
                                 const std::vector<std::shared_ptr<const Member>>& members) {
  std::vector<Member> admitted;
  if (group.applicants.empty()) return admitted;
  std::vector<bool> occupancy;
  const auto is_occupied = [&](std::uint32_t rank) {
    return rank < occupancy.size() && occupancy[rank];
  };
  const auto occupy_rank = [&](std::uint32_t rank) {
    occupancy.resize(std::max<std::size_t>(occupancy.size(), rank + 1));
    occupancy[rank] = true;
  };
  const auto find_vacant_rank = [&](std::uint32_t& cursor) {
    while (is_occupied(cursor)) ++cursor;
    return cursor;
  };
  const auto admit_applicants = [&](const auto& select_rank) {
    for (auto each = group.applicants.begin(); each != group.applicants.end();) {
      Applicant& applicant = each->second;
      const std::uint32_t rank =
          has_size_conflict(group, applicant) ? kNoRank : select_rank(applicant);
      if (rank == kNoRank) {
        ++each;
        continue;
      }
      occupy_rank(rank);
      if (group.size == 0) group.rank_limit = std::max(group.rank_limit, rank + 1);
      admitted.push_back(std::move(applicant.member));
      admitted.back().rank = rank;
      each = group.applicants.erase(each);
    }
  };
  for (const auto& member : members) occupy_rank(member->rank);
  group.rank_limit = std::max(group.rank_limit, group.size);

  admit_applicants([&](const Applicant& applicant) {
    return applicant.is_spare || is_occupied(applicant.member.rank) ? kNoRank
                                                                    : applicant.member.rank;
  });
  // A worker that gave no size must not take a rank that the launcher will start.
  std::uint32_t low_cursor = 0;
  std::uint32_t high_cursor = group.size;
  admit_applicants([&](const Applicant& applicant) {
    if (applicant.is_spare || applicant.member.rank != kNoRank) return kNoRank;
    return find_vacant_rank(applicant.group_size != 0 ? low_cursor : high_cursor);
  });
  admit_applicants([&](const Applicant& applicant) {
    return applicant.is_spare && find_vacant_rank(low_cursor) < group.rank_limit ? low_cursor
                                                                                 : kNoRank;
  });
  return admitted;
}

}  // namespace rollcall::groups
