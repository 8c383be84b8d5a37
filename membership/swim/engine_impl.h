#pragma once

#include "codec/base/pause_detector.h"
#include "membership/swim/anti_entropy/anti_entropy_server.h"
#include "membership/swim/anti_entropy/joiner.h"
#include "membership/swim/detector/background_prober.h"
#include "membership/swim/detector/heartbeat_monitor.h"
#include "membership/swim/detector/indirect_prober.h"
#include "membership/swim/detector/isolation_monitor.h"
#include "membership/swim/detector/network_monitor.h"
#include "membership/swim/detector/rail_monitor.h"
#include "membership/swim/engine.h"

namespace rollcall::swim {

// Wires the engine's components; each depends only on those declared before it. Logic that spans
// components is in message_dispatch.cc (packets) and timers.cc (time).
class Engine::Impl {
 public:
  // The path by which a packet arrived.
  struct PacketOrigin {
    Rail rail = Rail::kUdp;
    LinkId link = kNoLink;
    const Address* source = nullptr;  // of a datagram
  };

  Impl(Settings settings, PacketCipher cipher, Network& transport, Listener& sink, Instant start);

  // Must start every Engine call. Returns false once the engine has stopped.
  bool begin_call(Instant call_time);
  [[nodiscard]] Instant get_next_deadline() const;
  void run_timers();
  // Returns whether a member sent `packet`.
  bool receive_packet(ByteView packet, const PacketOrigin& origin);

  Instant now;  // as passed to the current call
  Listener& listener;
  Network& network;
  Random random;
  Counters counters;
  JoinBurstDetector join_burst;
  MembershipView view;
  Ring ring{view};
  Tombstones tombstones{view};
  PathTable paths{now, view};
  LocalHealth health;
  Diagnostics diagnostics{now, listener};
  PacketChannel channel;
  Disseminator disseminator{now, view, ring, channel};
  LocalIdentity identity{{now, listener, counters, view, health, channel, disseminator}};
  CrashDetector crash_detector{{now, network, view, ring, paths, diagnostics, channel}};
  StandbyLinks standby_links{{now, network, join_burst, view, ring, paths, channel}};
  IndirectProber indirect_prober{now, view, paths, channel};
  Prober prober{{now, counters, view, ring, paths, health, channel, disseminator, crash_detector,
                 standby_links}};
  HeartbeatMonitor heartbeat_monitor{
      {now, join_burst, view, ring, health, channel, crash_detector, prober},
      now + draw_tick_phase()};
  IsolationMonitor isolation{{now, random, listener, view, ring, channel, prober}};
  RailMonitor rail_monitor{{now, network, view, ring, channel, identity}};
  NetworkMonitor network_monitor{{now, join_burst, view, ring, channel, identity}};
  BackgroundProber background_prober{{now, join_burst, view, ring, diagnostics, channel, prober}};
  RecordMerger merger{
      {now, view, tombstones, paths, health, channel, disseminator, identity, prober, isolation}};
  AntiEntropyServer anti_entropy_server{now, random, view, channel};
  AntiEntropy anti_entropy{
      {now, random, counters, join_burst, view, ring, health, channel, merger}};
  Joiner joiner{{now, random, view, diagnostics, channel, identity, crash_detector, anti_entropy}};

 private:
  // A random phase, so that agents started together do not tick in sync.
  Duration draw_tick_phase();
  void on_member_changed(const Member& before, const Member& after);
  void handle_late_wakeup(Duration lateness);
  void on_tick();

  // Returns whether a member sent `message`.
  bool handle_message(const peer::Message& message, const PacketOrigin& origin);
  void update_isolation(const peer::Message& message, const PacketOrigin& origin);
  [[nodiscard]] Duration get_packet_age(const peer::Header& header) const {
    return channel.get_cluster_time(now) - header.timestamp;
  }
  [[nodiscard]] bool is_fresh(const peer::Header& header) const {
    return get_packet_age(header) < kProtocol.max_fresh_packet_age;
  }
  void handle_body(const peer::Message& message, const PacketOrigin& origin);
  void handle_rejected_packet(const PacketChannel::OpenResult& opened, ByteView packet,
                              const PacketOrigin& origin);
  void handle_name_conflict(const peer::Message& message);
  void merge_gossip(const peer::Message& message);
  void on_peer_heard(const peer::Header& header, const PacketOrigin& origin);
  // Returns this node's network on which a datagram of `sender` arrived, or null.
  [[nodiscard]] const NetworkRail* find_arrival_network(const Member& sender,
                                                        const PacketOrigin& origin) const;
  void update_paths(const peer::Message& message, const PacketOrigin& origin);
  void reconcile_with_sender(const peer::Header& header);
  void handle_ping(const peer::Message& message, peer::Ping ping, const PacketOrigin& origin);
  void handle_ack(const peer::Message& message, peer::Ack ack, const PacketOrigin& origin);
  void handle_ping_report(const peer::Message& message, const peer::PingReport& report);

  bool stopped_ = false;
  PauseDetector pause_detector_{kProtocol.wakeup_tolerance, now};
  Instant next_cleanup_at_ = heartbeat_monitor.get_next_tick() + kProtocol.cleanup_period;
  Instant health_recovery_at_ = now;
  TokenBucket label_limiter_{kProtocol.label_rate};
  TokenBucket reconcile_limiter_{kProtocol.reconcile_rate};
  Contact last_reconciled_;
  Instant last_reconciled_at_ = kDistantPast;
};

}  // namespace rollcall::swim
