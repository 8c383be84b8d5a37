#pragma once

#include <cstddef>

#include "codec/base/backoff.h"

namespace rollcall::swim {

using namespace std::chrono_literals;

// Allows `burst` events at once, then one per `period`.
struct RateLimit {
  int burst;
  Duration period;
};

// The protocol's timers and limits, except for the three Timers that each node advertises.
struct ProtocolConfig {
  // The view.
  std::size_t max_members = 131'072;    // live and dead; records with further names are ignored
  std::size_t small_cluster_size = 16;  // up to this size, every member is a neighbour
  Duration linger_period = 3s;          // a dead member's slots stay in the digest this long
  Duration tombstone_lifetime = 10min;
  std::size_t max_ended_members = 1024;
  std::size_t max_lost_members = 16'384;  // each may recover, and reconnecting requires its record
  Duration diagnostic_lifetime = 30s;
  std::ptrdiff_t max_diagnostics_per_kind = 32;  // unauthenticated peers can trigger some kinds
  Duration cleanup_period = 5s;

  // Packets.
  Duration packet_lifetime = 60s;  // older packets are rejected, so their stamps need no storage
  std::size_t replay_window = 64;  // a packet reordered behind more of its sender's is rejected
  // An older packet is no sign of life: it may have been queued, or resent for a dead process.
  Duration max_fresh_packet_age = 1s;
  Duration max_round_trip = 1s;
  RateLimit label_rate{8, 50ms};
  Duration path_hold_time = 100ms;  // a path that answered this recently is not replaced

  // Dissemination. Verdicts are exempt from the queue limits: the member count bounds them.
  std::size_t max_immediate_topics = 1024;
  std::size_t max_retransmit_topics = 64;
  std::size_t max_bulk_joins = 48;
  RateLimit immediate_rate{16, 1ms};
  RateLimit bulk_rate{4, 150ms};
  Duration extra_target_lifetime = 1s;

  // Probes. At 30% loss, 12 attempts all fail with probability 4e-6, and 32 with 9e-17.
  int attempts_to_suspect = 12;
  int attempts_to_fail = 32;
  int attempts_to_refute = 8;
  int attempts_to_suspect_host = 3;  // without a kernel reply, from a host that replied earlier
  int fast_attempt_count = 16;       // these fit in one probe interval
  int refusals_to_crash = 8;
  int first_host_check_attempt = 3;
  int attempts_to_check_other_networks = 5;  // without a kernel reply on the member's path
  int first_double_indirect_attempt = 8;
  int attempts_per_link_ping = 8;
  int sweep_widen_attempt = 4;
  int sweep_widen_count = 4;
  std::size_t max_sweep = 256;
  std::size_t max_full_probes = 16;          // with more probes, each attempt sends fewer packets
  std::size_t max_probes_at_full_rate = 64;  // with more probes, attempts slow down
  std::size_t max_indirect_probes = 1024;
  int verification_ping_count = 3;  // before a peer's refutable verdict is accepted

  // Linux sends each host a burst of six ICMP errors, then one per second.
  Duration icmp_interval = 1s;
  Duration udp_refusal_timeout = 1250ms;  // after a TCP refusal
  Duration udp_host_timeout = 5s;         // for a host that answers only by ICMP; allows for loss

  // Links. An exiting process may still accept connections, as the kernel closes its sockets
  // sequentially. It may be waiting for this core, so the delay between checks grows by a step.
  Duration recheck_step = 200us;
  // The second observer waits this long for the first one's verdict, as each starts a whole tree.
  Duration second_observer_delay = 2ms;
  Duration connect_timeout = 4s;  // the kernel retransmits a SYN after 1 s, then backs off
  Backoff reconnect_backoff{100ms, 6400ms};
  // A seed keeps a link to a new member until that member's observers have learned of it.
  Duration new_member_link_time = 300ms;
  std::size_t max_new_member_links = 4;
  // If that link is refused, a running member shows by its keepalives that a firewall did it.
  Duration join_keepalive_interval = 4ms;
  Duration join_keepalive_time = 8ms;  // at least one is sent this long after the join
  Duration join_keepalive_timeout = 10ms;
  std::size_t max_join_keepalive_peers = 64;

  // Heartbeats and background probes.
  Duration ring_change_delay = 2ms;           // ring changes occur in bursts
  Duration ring_stabilization_delay = 150ms;  // during a join burst, most fingers are short-lived
  std::size_t mean_sync_chain_length = 64;    // a late heartbeat delays only its own chain
  Duration background_probe_period = 2s;      // Linux may evict an ARP entry unused for a minute
  std::size_t max_full_round = 24;            // probing more members would cause ARP floods
  std::size_t max_indirect_only = 8;
  int ticks_between_retries = 10;
  int pings_until_down = 24;  // at 30% loss, all fail with probability 1e-7

  // Local health and isolation.
  int max_health_score = 8;
  Duration health_recovery_period = 500ms;
  Duration wakeup_tolerance = 20ms;  // normal scheduler jitter
  Duration starvation_threshold = 250ms;
  Duration pull_grace_period = 200ms;  // a pull confirms most members, and probes the rest
  std::size_t confirmation_probes_per_tick = 16;
  Duration lost_ping_period = 250ms;  // for each lost member, by the cluster as a whole
  int pings_until_mute = 48;          // unanswered, while peers report this node as down
  int mute_pings_per_tick = 8;
  RateLimit contact_ping_rate{4, 20ms};

  // Rails.
  Duration rail_check_period = 500ms;
  int slow_rail_check_factor = 16;  // for PSM2, while heartbeats arrive on it
  int rail_pings_per_tick = 3;
  int speculative_connection_count = 2;
  Duration rail_down_timeout = 700ms;
  Duration rail_startup_timeout = 5s;  // first connections are slow, especially on a loaded node
  Duration off_fabric_timeout = 5s;    // a hung helper is restarted within this time
  int ticks_per_network_check = 8;     // a ping and an ack, so a quarter of the heartbeats' packets
  int slow_network_check_factor = 4;
  std::size_t max_network_responders = 16;
  Duration exited_ping_period = 2s;  // slower than the ICMP rate limit, which a verdict needs
  std::size_t max_exited_pings = 16;

  // Anti-entropy.
  int mismatches_to_pull = 2;  // one mismatch usually means that an update is in flight
  int max_pull_timeouts = 6;
  Duration min_pull_timeout = 30ms;
  Duration max_pull_timeout = 300ms;
  Backoff pull_backoff{20ms, 320ms};  // grows with each pull that has no updates
  Duration burst_pull_interval = 150ms;
  int max_pages = 16;                  // a burst of this size fits in any socket buffer
  RateLimit fetch_rate{100'000, 1us};  // 400 views of 250 members, or ten of 10,000 per second
  int members_per_cost_step = 250;
  int max_cost_per_member = 10;
  RateLimit reconcile_rate{32, 5ms};
  Duration min_reconcile_interval = 20ms;

  // Joining.
  Backoff hello_backoff{20ms, 500ms, 1.5};
  Duration delay_after_singleton = 2ms;
  std::size_t hellos_per_round = 2;
  std::size_t hello_senders_per_round = 4;  // the expected number, at any cluster size
  int silent_seed_threshold = 10;
  Duration max_wall_clock_lag = 1s;  // a joiner further behind its seed adopts the seed's
  RateLimit reverse_hello_rate{2, 50ms};
  RateLimit conflict_ping_rate{4, 20ms};
  Duration conflict_lifetime = 2s;       // each Hello renews it, so it exceeds their interval
  std::size_t min_burst_view_size = 64;  // up to this size, deferring work saves little
  Duration burst_window_per_member = 1500us;
  Duration max_burst_window = 500ms;
};

inline constexpr ProtocolConfig kProtocol;

}  // namespace rollcall::swim
