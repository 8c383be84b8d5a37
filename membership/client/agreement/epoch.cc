#include "membership/client/agreement/epoch.h"

#include <utility>

namespace rollcall::client {

bool EpochAssembler::add_chunk(const Session::Result& result) {
  if (!result) members_.clear();
  const auto* chunk = result ? std::get_if<local::EpochChunk>(&*result) : nullptr;
  if (chunk != nullptr) members_.append_range(chunk->members);
  return chunk != nullptr;
}

Epoch EpochAssembler::make_epoch(const local::EpochReport& report) {
  members_.append_range(report.members);
  Epoch epoch{report.group, report.number, report.state, report.group_size, report.own_index};
  epoch.members = cached_.members && report.number == cached_.number
                      ? cached_.members
                      : std::make_shared<const Epoch::Members>(std::exchange(members_, {}));
  if (epoch.members->size() != report.member_count || report.own_index >= report.member_count) {
    throw Error({local::ErrorCode::kMalformed,
                 "the agent's epoch has the wrong member count; use an agent of this release"});
  }
  return epoch;
}

}  // namespace rollcall::client
