#include "codec/agreement/state.h"

#include <algorithm>
#include <functional>

#include "codec/agreement/limits.h"
#include "codec/serialization/serialization.h"

namespace rollcall::agreement {
namespace {

bool is_valid(const std::shared_ptr<const Epoch>& epoch) {
  if (epoch == nullptr) return true;
  const auto get_rank = [](const auto& member) { return member->rank; };
  return std::ranges::all_of(epoch->members,
                             [](const auto& member) { return member != nullptr; }) &&
         std::ranges::adjacent_find(epoch->members, std::greater_equal(), get_rank) ==
             epoch->members.end();
}

// Each member and applicant has a matching participant, and each other participant is excluded.
bool are_groups_valid(const State& state) {
  std::size_t active_count = 0;
  for (const auto& [name, group] : state.groups) {
    if (!is_valid(group.epoch) || !is_valid(group.outcome.epoch)) return false;
    if (group.rank_limit > 2 * kMaxParticipantCount) return false;
    if (group.epoch == nullptr && (group.is_formed || group.outcome.round != 0)) return false;
    const auto find_participant = [&](const Member& member, Role role) -> const Participant* {
      const auto found = state.participants.find(member.worker);
      ++active_count;
      if (found == state.participants.end()) return nullptr;
      return found->second.group == name && found->second.role == role ? &found->second : nullptr;
    };
    for (const auto& [sequence, applicant] : group.applicants) {
      const Participant* participant = find_participant(applicant.member, Role::kApplicant);
      if (participant == nullptr || participant->sequence != sequence) return false;
    }
    if (group.epoch == nullptr) continue;
    for (const auto& member : group.epoch->members) {
      const Participant* participant = find_participant(*member, Role::kMember);
      if (participant == nullptr || participant->rank != member->rank) return false;
    }
  }
  for (const auto& [worker, participant] : state.participants) {
    if (!state.groups.contains(participant.group)) return false;
    if (participant.role != Role::kExcluded) --active_count;
  }
  return active_count == 0;
}

bool are_locks_valid(const State& state) {
  std::size_t claim_count = 0;
  for (const auto& [name, lock] : state.locks) {
    if (lock.queue.empty()) return false;
    for (const auto& [sequence, id] : lock.queue) {
      const auto found = state.claims.find(id);
      if (found == state.claims.end()) return false;
      if (found->second.lock != name || found->second.sequence != sequence) return false;
      ++claim_count;
    }
  }
  return claim_count == state.claims.size();
}

}  // namespace

Bytes encode_state(const State& state) { return serialization::serialize_value(state); }

std::optional<State> decode_state(ByteView bytes) {
  std::optional<State> state = serialization::deserialize_value<State>(bytes);
  if (!state || !are_groups_valid(*state) || !are_locks_valid(*state)) return std::nullopt;
  return state;
}

}  // namespace rollcall::agreement
