#pragma once

#include <boost/circular_buffer.hpp>
#include <vector>

#include "membership/swim/detector/local_identity.h"
#include "membership/swim/state/join_burst_detector.h"

namespace rollcall::swim {

struct NetworkMonitorDependencies {
  const Instant& now_;
  const JoinBurstDetector& join_burst_;
  const MembershipView& view_;
  Ring& ring_;
  PacketChannel& channel_;
  LocalIdentity& identity_;
};

// Publishes the state of each of this node's IP networks, if it has several. A network is down if
// it lacks carrier, or if no neighbour acks on it while they do on another rail.
class NetworkMonitor : NetworkMonitorDependencies {
 public:
  explicit NetworkMonitor(NetworkMonitorDependencies dependencies)
      : NetworkMonitorDependencies(dependencies) {}

  // See Engine::set_addresses.
  void set_addresses(std::vector<Address> addresses, std::vector<NetworkRail> networks);
  // `source` is the address of `sender` that `message` came from, or null if it was no datagram.
  void on_message(const Member& sender, const peer::Message& message, const Address* source);
  // Checks every network at the next tick.
  void on_path_failover();

  // Called once per probe interval.
  void on_tick();

 private:
  struct NetworkCheck {
    bool is_required = false;
    bool is_acked = false;  // since the last tick
    int failure_count = 0;
    Instant failing_since = kNever;     // the first unanswered ping
    Instant checked_at = kDistantPast;  // the last ping or ack
    Instant heartbeat_at = kDistantPast;
    std::size_t target_index = 0;
    boost::circular_buffer<Position> responders{kProtocol.max_network_responders};
    // The latest targets of a failing check. An ack from one on another rail is a failure here.
    boost::circular_buffer<Position> pending{2UZ * kProtocol.rail_pings_per_tick};
  };

  // Returns the peers that have carrier on `networks[index]`, nearest successor first, each with
  // its address there.
  std::vector<Contact> list_targets(const std::vector<NetworkRail>& networks, std::size_t index,
                                    const NetworkCheck& check);
  // Whether `network` is a rail at most neighbours, and so should work here too. The same subnet
  // alone proves nothing: hosts may use it for unrelated private networks.
  bool is_shared(const NetworkRail& network);
  [[nodiscard]] bool is_check_due(const NetworkCheck& check, RailState state) const;
  // Returns the network's new state.
  RailState check_network(std::size_t index);
  // Returns whether the check has failed. If not, it pings the next of `targets`.
  bool advance_failing_check(NetworkCheck& check, const std::vector<Contact>& targets);
  // A restarted agent may know its seeds only on a lost network. It joins a peer that pings it.
  void ping_exited_predecessors();

  std::vector<NetworkCheck> checks_;  // in the order of this node's networks
  Instant exited_pinged_at_ = kDistantPast;
};

}  // namespace rollcall::swim
