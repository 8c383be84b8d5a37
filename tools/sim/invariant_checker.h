#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "membership/swim/listener.h"
#include "tools/sim/event_scheduler.h"
#include "tools/sim/simulated_network.h"

namespace rollcall::sim {

// Checks each node's events against the injected faults. It depends only on the guarantees in
// docs/guarantees.md, not on protocol internals.
class InvariantChecker {
 public:
  // An interval in which communication between `hosts` and the other hosts is impaired.
  struct Outage {
    enum class Kind : std::uint8_t {
      kDisconnected,
      kOneWay,
      kPause,
      kTcpDropped,
      kTcpReset,
      kLoss
    };
    Kind kind{};
    std::vector<HostId> hosts;  // sorted
    Instant from;
    Instant until = kNever;
  };

  InvariantChecker(const EventScheduler& scheduler, std::size_t hosts)
      : scheduler_(scheduler), hosts_(hosts) {}

  void on_started(HostId host);
  void on_ended(HostId host);
  std::size_t begin_outage(Outage::Kind kind, std::vector<HostId> hosts);
  void end_outage(std::size_t outage) { outages_[outage].until = scheduler_.get_now(); }

  void check_event(HostId observer, swim::Change change, const NodeRecord& node);
  // `text` describes what `observer` showed, and why that is wrong.
  void report_violation(HostId observer, std::string_view text);

  // Every running node shows each running instance alive, and no other live.
  [[nodiscard]] bool are_views_correct() const;
  [[nodiscard]] bool is_suspected_by_all(HostId host) const {
    return hosts_[host].alive_view_count == 0;
  }
  [[nodiscard]] bool is_dead_in_all_views(HostId host) const {
    return hosts_[host].live_view_count == 0;
  }
  // Describes one observer and subject for which are_views_correct() fails.
  [[nodiscard]] std::string describe_incorrect_view() const;
  // Zero if no view has changed after `since`.
  [[nodiscard]] Duration get_time_to_last_change(Instant since) const {
    return std::max(last_change_, since) - since;
  }

  [[nodiscard]] std::size_t get_false_death_count() const { return false_death_count_; }
  [[nodiscard]] std::size_t get_suspicion_count() const { return suspicion_count_; }
  // False deaths, duplicate events and resurrections. Only the first few have a message.
  [[nodiscard]] std::size_t get_violation_count() const { return violation_count_; }
  [[nodiscard]] const std::vector<std::string>& get_violations() const { return violations_; }

 private:
  static constexpr int kInstanceBits = 13;

  struct ViewEntry {
    State state : 3 = State::kMissing;
    std::uint16_t instance : kInstanceBits = 0;
  };
  static_assert(sizeof(ViewEntry) == 2, "there is one for each pair of hosts");
  struct Instance {
    Generation generation;
    Instant from;
    Instant until = kNever;
    // The verdicts that an outage justified at some node, from which they may spread.
    std::set<std::pair<Incarnation, Reason>> justified_verdicts;
  };
  struct HostState {
    bool running = false;
    std::uint16_t instance = 0;  // the latest
    std::vector<Instance> instances;
    std::vector<ViewEntry> view;  // indexed by subject
    // The number of running nodes that show this instance alive, and any instance live.
    std::size_t alive_view_count = 0;
    std::size_t live_view_count = 0;
  };

  void update_counts(HostId subject, ViewEntry entry, int sign);
  [[nodiscard]] const char* check_transition(swim::Change change, ViewEntry previous,
                                             ViewEntry current, const HostState& subject) const;
  bool justify_verdict(HostId observer, HostId subject, const NodeRecord& verdict);
  void start_generation(HostId host, Generation generation);
  void report_violation(HostId observer, const NodeRecord& node, const char* violation);

  const EventScheduler& scheduler_;
  std::vector<HostState> hosts_;
  std::vector<Outage> outages_;
  std::size_t running_count_ = 0;
  Instant last_change_;
  std::size_t false_death_count_ = 0;
  std::size_t suspicion_count_ = 0;
  std::size_t violation_count_ = 0;
  std::vector<std::string> violations_;
};

}  // namespace rollcall::sim
