#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "codec/base/link.h"
#include "codec/base/node_record.h"
#include "codec/crypto/packet_cipher.h"
#include "membership/swim/listener.h"
#include "membership/swim/network.h"
#include "membership/swim/report.h"

namespace rollcall::swim {

class MembershipView;
class RecordPool;

// How long a leaving node continues to reply and forward before its process should exit.
inline constexpr Duration kLeaveLinger = std::chrono::milliseconds(150);

enum class Urgency : std::uint8_t {
  kBulk,    // batched, and sent once down the tree: registrations
  kUrgent,  // forwarded on receipt, like a verdict: exits, messages
};

struct Settings {
  // Name, generation, addresses, closed port, timers and tags. The generation is the wall clock in
  // microseconds; the engine raises it if the cluster holds a later one.
  NodeRecord self;
  // Seeds the random generator and the nonces. A production agent must use system entropy.
  std::array<std::uint64_t, 3> entropy{};
  // Engines in one thread may share a pool. If null, the engine creates its own.
  std::shared_ptr<RecordPool> record_pool;
};

// The protocol state machine of one node; see docs/design.md.
//
// It has no clock, socket, thread or global state. Inputs are packets, evidence and `now`, which
// must be monotonic. Outputs go to Network and Listener, which must outlive it. After each call or
// batch, schedule run_timers() for get_next_deadline(), which may already be due.
class Engine {
 public:
  // Reports this node as joined; sends no packet.
  Engine(Settings settings, PacketCipher cipher, Network& network, Listener& listener, Instant now);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  [[nodiscard]] Instant get_next_deadline() const;
  // Drain the sockets before calling this: an unread ack counts as a timeout.
  void run_timers(Instant now);

  // Evidence.

  void receive_udp(const Address& source, ByteView packet, Instant now);
  void receive_psm2(ByteView packet, Instant now);
  // Returns whether a member sent `packet`. If not, the caller must close `link`.
  [[nodiscard]] bool receive_on_link(LinkId link, ByteView packet, Instant now);
  void on_link_ended(LinkId link, LinkCloseReason end_reason, Instant now);
  void on_host_answered(const Address& checked_address, HostCheckResult answer, Instant now);
  // An ICMP "port unreachable" for a datagram to `address` that started with `prefix`.
  void on_udp_refused(const Address& address, ByteView prefix, Instant now);
  void set_carrier(bool present, Instant now);
  // `endpoint` is empty while the PSM2 helper is down. If it was never set, the rail is off.
  void set_psm2_endpoint(const Psm2Endpoint& endpoint, Instant now);
  void set_port_state(PortState state, Instant now);

  // Commands.

  // Replaces the seeds, which may include this node. Non-member seeds are retried indefinitely.
  void set_seeds(const std::vector<Address>& seeds, Instant now);
  void set_cipher(PacketCipher cipher);
  // Advertises one to kMaxAddresses addresses with the same port, the primary one first.
  // Monitors the host's `networks`, if there are several, and advertises their addresses too. One
  // that is passed as kUp is a rail at once. One that is passed as kOff becomes a rail once a peer
  // answers on it, or if most neighbours have it.
  void set_addresses(const std::vector<Address>& addresses,
                     const std::vector<NetworkRail>& networks, Instant now);
  // `tags` must fit in kMaxTagBytes.
  void set_tags(Tags tags, Instant now);
  // Overwrites `slot`, which is replicated to all nodes. `payload` must fit in kMaxSlotBytes.
  void write_slot(std::uint16_t slot, ByteView payload, Urgency urgency, Instant now);
  // Measures one round trip on `rail`. Returns false if `name` is not live or the send failed; on
  // PSM2 a failed send starts a connection, so a retry may succeed.
  bool send_ping(std::string_view name, Rail rail, Instant now);
  // Measures one round trip to `name` at exactly `address`, which is one of its own.
  void send_network_ping(std::string_view name, const Address& address, Instant now);
  // Sends one packet of at most peer::kMaxUnicastBytes to the member at ring position `target`.
  void send_unicast(std::uint64_t target, ByteView payload, Instant now);
  // Removes a dead member from all views. Returns false if `name` is live or unknown.
  bool forget_member(std::string_view name, Instant now);
  // Keep driving the engine for kLeaveLinger afterwards.
  void leave_cluster(Instant now);
  // Loads `members` into the view, as if the cluster had already converged.
  void preload_members(const std::vector<NodeRecord>& members, Instant now);

  // Queries.

  [[nodiscard]] const NodeRecord& get_self() const;
  // It may be ahead of the events that the listener has queued.
  [[nodiscard]] const MembershipView& get_view() const;
  [[nodiscard]] Report get_report() const;
  // Equal on two nodes that hold the same live members and slot tables.
  [[nodiscard]] std::uint64_t get_digest() const;
  // A cluster-wide monotonic clock, synchronized to within one packet delay and independent of wall
  // clocks. It jumps forward on contact with an older cluster.
  [[nodiscard]] Duration get_cluster_time(Instant now) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rollcall::swim
