#include "membership/swim/dissemination/replay_guard.h"

#include <algorithm>

#include "membership/swim/state/hash.h"
#include "membership/swim/state/shrink.h"

namespace rollcall::swim {

bool ReplayGuard::accept_stamp(const peer::Contact& sender, Duration stamp, Instant now) {
  if (stamp < get_cluster_time(now) - kProtocol.packet_lifetime) return false;
  auto& stamps = seen_stamps_[mix_hash(sender.position, sender.generation)];
  const auto insertion_point = std::ranges::lower_bound(stamps, stamp);
  if (insertion_point != stamps.end() && *insertion_point == stamp) return false;
  if (stamps.size() < kProtocol.replay_window) {
    stamps.insert(insertion_point, stamp);
    return true;
  }
  if (insertion_point == stamps.begin()) return false;
  *std::move(std::next(stamps.begin()), insertion_point, stamps.begin()) = stamp;
  return true;
}

void ReplayGuard::remove_expired(Instant now) {
  const Duration oldest_stamp = get_cluster_time(now) - kProtocol.packet_lifetime;
  erase_if(seen_stamps_, [&](const auto& entry) { return entry.second.back() < oldest_stamp; });
  shrink_if_sparse(seen_stamps_);
}

}  // namespace rollcall::swim
