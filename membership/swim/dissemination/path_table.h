#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <vector>

#include "membership/swim/state/membership_view.h"

namespace rollcall::swim {

// Selects the address at which to reach a member that has several: the one it was last heard from.
// Members with one address need no entry.
class PathTable {
 public:
  PathTable(const Instant& now, const MembershipView& view) : now_(now), view_(view) {}

  [[nodiscard]] Address get_address(const Member& member) const;
  [[nodiscard]] bool contains(const Member& member) const {
    return paths_.contains(member.get_position());
  }
  // Omits addresses that this node has too, such as a container bridge's, and networks without
  // carrier, unless no other remains. Networks that are down come last.
  [[nodiscard]] std::vector<Address> list_candidates(const Member& member) const;
  // Returns the addresses of `member`, other than get_address(), on networks that have worked at
  // this node. The kernel that answers at another address may be a different host's.
  [[nodiscard]] std::vector<Address> list_other_networks(const Member& member) const;
  // Whether the network of `member` at `address` is up at both ends.
  [[nodiscard]] bool is_network_up(const Member& member, const Address& address) const;

  // Called for each datagram to `member`. Returns whether to ping all its candidates: its path is
  // unverified, or this is a ping and the previous one is unanswered.
  bool record_send(const Member& member, bool is_ping);
  // Returns whether the path failed over, which invalidates the others.
  bool on_peer_heard(const Member& member, const Address& source);
  // Each path is verified again at its next use.
  void invalidate_paths() { ++epoch_; }
  // Moves the paths off the networks of `member` that are down. `member` may be this node.
  void on_networks_changed(const Member& member);
  void remove_expired();

 private:
  struct Path {
    Address address;
    Instant heard_at = kDistantPast;
    std::uint32_t epoch = 0;
    bool awaits_ack = false;
  };

  // Whether `predicate` holds for the network at either end of the path to `address`.
  [[nodiscard]] bool test_networks(const Member& member, const Address& address,
                                   bool (*predicate)(const NetworkRail&)) const;
  void avoid_down_networks(const Member& member, Path& path);

  const Instant& now_;
  const MembershipView& view_;
  boost::unordered_flat_map<Position, Path> paths_;  // at most one per member
  std::uint32_t epoch_ = 0;
};

}  // namespace rollcall::swim
