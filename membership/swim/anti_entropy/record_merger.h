#pragma once

#include <map>

#include "membership/swim/detector/isolation_monitor.h"
#include "membership/swim/detector/local_identity.h"
#include "membership/swim/detector/prober.h"
#include "membership/swim/state/tombstones.h"

namespace rollcall::swim {

// The origin of a received record.
enum class RecordSource : std::uint8_t {
  kGossip,
  kDirect,       // the member itself
  kAntiEntropy,  // a peer's view, of any age
  kHistory,      // the same, requested by a node that has just joined
};

struct RecordMergerDependencies {
  const Instant& now_;
  MembershipView& view_;
  const Tombstones& tombstones_;
  const PathTable& paths_;
  const LocalHealth& health_;
  PacketChannel& channel_;
  Disseminator& disseminator_;
  LocalIdentity& identity_;
  Prober& prober_;
  const IsolationMonitor& isolation_;
};

// Validates received records and slot updates, stores them in the view, and relays them.
//
// A refutable verdict (unreachable, stalled) may originate across a partition that has just healed,
// so it is accepted only after its subject has had time to refute it.
class RecordMerger : RecordMergerDependencies {
 public:
  explicit RecordMerger(RecordMergerDependencies dependencies)
      : RecordMergerDependencies(dependencies) {}

  // Returns the number of new records and slot updates in `message`.
  int merge_message(const peer::Message& message, RecordSource source);
  // Merges only data that cannot have changed since `message` was sent. AntiEntropy gets the rest.
  void merge_stale(peer::Message message);
  void on_peer_heard(const Contact& sender);
  void on_host_accepted(const Address& checked_address);
  // Called after a local pause, during which a queued refutation may have become stale.
  void restart_verification();

  [[nodiscard]] Instant get_next_deadline() const { return next_deadline_; }
  void run_timers();

 private:
  struct DeferredVerdict {
    NodeRecord verdict;
    peer::Relay relay;
    Instant next_ping_at;
    Duration ping_interval;
    int remaining_ping_count;
  };

  // Returns whether `deferred` was accepted or has become obsolete.
  bool advance_verdict(Position position, DeferredVerdict& deferred);
  bool merge_entry(const peer::GossipEntry& entry, RecordSource source);
  bool merge_unknown(const peer::GossipEntry& entry, RecordSource source);
  bool merge_verdict(const peer::GossipEntry& entry, const Member& existing, RecordSource source);

  std::map<Position, DeferredVerdict> deferred_;  // at most one per member
  Instant next_deadline_ = kNever;
};

}  // namespace rollcall::swim
