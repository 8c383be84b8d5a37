#include "membership/services/groups/leader/group_former.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace rollcall::groups {
namespace {

using namespace agreement;
using namespace std::chrono_literals;

// A group without a size has its first epoch this long after its first worker.
constexpr Duration kUnsizedGroupDelay = 100ms;
// The verdicts on ranks that have not joined are polled.
constexpr Duration kPollInterval = 50ms;

}  // namespace

void GroupFormer::on_rank_launched(const std::string& group, std::uint32_t rank) {
  Formation* formation = find_value(formations_, group);
  if (formation != nullptr && rank < formation->was_launched.size())
    formation->was_launched[rank] = true;
}

// The earlier run may not have used the log.
bool GroupFormer::has_earlier_run(const std::string& name, const Group& group) const {
  if (group.epoch != nullptr) return true;
  for (const auto& [sequence, applicant] : group.applicants) {
    if (applicant.member.rank != kNoRank)
      return context_.host.get_rank_status(name, applicant.member.rank).has_earlier_holder;
  }
  return false;
}

// Each rank has joined, is gone, or will go to a worker that gave the size and no rank.
bool GroupFormer::is_complete(const std::string& name, const Group& group, Formation& formation,
                              Instant now) const {
  if (group.size == 0) return now >= formation.started_at + kUnsizedGroupDelay;
  if (formation.has_earlier_run &&
      now >= formation.started_at + context_.host.get_launch_timeout(name)) {
    return true;
  }
  formation.was_launched.resize(group.size);
  std::vector<bool> has_joined(group.size);
  std::size_t unranked_count = 0;
  for (const auto& [sequence, applicant] : group.applicants) {
    const std::uint32_t rank = applicant.member.rank;
    if (rank < group.size) has_joined[rank] = formation.was_launched[rank] = true;
    if (rank == kNoRank && applicant.group_size != 0) ++unranked_count;
  }
  const auto is_gone = [&](std::uint32_t rank) {
    return (!formation.has_earlier_run || formation.was_launched[rank]) &&
           context_.host.get_rank_status(name, rank).is_gone;
  };
  for (std::uint32_t rank = 0; rank < group.size; ++rank) {
    if (!has_joined[rank] && !is_gone(rank) && unranked_count-- == 0) return false;
  }
  return true;
}

void GroupFormer::form_groups(std::vector<Command>& commands, Instant now) {
  if (now < deadline_) return;
  auto previous = std::exchange(formations_, {});
  for (const auto& [name, group] : context_.state.get().groups) {
    if (group.is_formed || group.conflicting_size != 0 ||
        std::ranges::all_of(group.applicants | std::views::values, &Applicant::is_spare)) {
      continue;
    }
    Formation* started = find_value(previous, name);
    Formation formation =
        started != nullptr ? std::move(*started) : Formation{now, has_earlier_run(name, group)};
    if (is_complete(name, group, formation, now)) {
      commands.emplace_back(FormGroup{name});
    } else {
      formations_.emplace(name, std::move(formation));
    }
  }
  deadline_ = formations_.empty() ? kNever : now + kPollInterval;
}

}  // namespace rollcall::groups
