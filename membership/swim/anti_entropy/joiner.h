#pragma once

#include <vector>

#include "membership/swim/anti_entropy/anti_entropy.h"
#include "membership/swim/state/diagnostics.h"
#include "membership/swim/state/random.h"

namespace rollcall::swim {

struct JoinerDependencies {
  const Instant& now_;
  Random& random_;
  const MembershipView& view_;
  Diagnostics& diagnostics_;
  PacketChannel& channel_;
  LocalIdentity& identity_;
  CrashDetector& crash_detector_;
  AntiEntropy& anti_entropy_;
};

// Sends Hellos to non-member seeds, retrying indefinitely, and replies to incoming Hellos.
class Joiner : JoinerDependencies {
 public:
  explicit Joiner(JoinerDependencies dependencies) : JoinerDependencies(dependencies) {}

  void set_seeds(const std::vector<Address>& addresses);
  // Starts a round now, with the backoff reset.
  void restart_rounds();
  // Called when the peer at `address` addressed an earlier generation of this node.
  void send_reverse_hello(const Address& address);

  void handle_hello(const peer::Message& message);
  void handle_welcome(const peer::Message& message, const peer::Welcome& welcome);
  // `member` asked this node, its seed, to disseminate its join.
  void handle_join(const Contact& member, Instant sent_at);

  // While the view has members, rounds run on the heartbeat tick and need no extra wakeup.
  [[nodiscard]] Instant get_next_deadline() const;
  void run_timers();

 private:
  struct Seed {
    Address address;
    std::uint64_t token = 0;  // of the unanswered Hellos
    Contact responder;        // may advertise a different address
    int unanswered_count = 0;
  };

  struct KeepaliveTarget {
    Contact peer;
    Instant needed_until;
  };

  [[nodiscard]] bool is_alone() const { return view_.get_counts().live_count == 0; }
  [[nodiscard]] bool is_member(const Seed& seed) const;
  void send_hello(Seed& seed);
  void join_via_seed(const Contact& seed);
  // Shows that this node runs to a `peer` that may call CrashDetector::watch_new_member for it.
  void start_keepalives(const Contact& peer);
  void send_keepalives();

  std::vector<Seed> seeds_;
  std::size_t seed_index_ = 0;
  Seed reverse_seed_;
  TokenBucket reverse_hello_limiter_{kProtocol.reverse_hello_rate};
  std::vector<KeepaliveTarget> keepalive_targets_;
  Instant next_keepalive_ = kNever;
  Instant welcomed_alone_at_ = kDistantPast;  // the last Welcome that had `is_alone`
  Instant next_round_ = kNever;
  int round_count_ = 0;  // since the backoff was reset
  bool has_new_seeds_ = false;
  bool is_joining_ = false;           // in this round
  bool found_singleton_ = false;      // the last seed to reply had no other members
  bool was_last_seed_alone_ = false;  // the same, kept until the next Hello
};

}  // namespace rollcall::swim
