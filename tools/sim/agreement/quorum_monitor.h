#pragma once

#include "tools/sim/node.h"

namespace rollcall::sim {

// Compares the agents' status with the network's true state: a node that cannot reach a majority of
// its voters commits nothing, and reports `blocked`. It also records the agents' verdicts on nodes.
class QuorumMonitor {
 public:
  explicit QuorumMonitor(SimulationContext& context);

  void on_agent_started(HostId host);
  void on_agent_ended(HostId host);
  void record_event(HostId observer, const local::Event& event);

  // Whether `host` has been cut off from a majority for longer than any packet is delayed.
  [[nodiscard]] bool lacks_quorum(HostId host);
  // Whether, between `from` and `until`, one node held `subject` to be lost or without an agent for
  // --stall-after, and a second did not hold it to be live.
  [[nodiscard]] bool has_verdict(HostId subject, Instant from, Instant until) const;

 private:
  // In which `observer` did not show `subject` live.
  struct Absence {
    HostId observer = 0;
    HostId subject = 0;
    Instant from;
    Instant until = kNever;
    bool is_lost = false;
  };

  struct Agent {
    local::AgreementStatus status;  // as last read
    std::vector<HostId> voters;
    bool is_changing_voters = false;
    Instant quorum_at;  // when it last could have had one
  };

  void read_status(HostId host);
  void update_reachability(HostId host);
  void check_agents();
  void run_tick();
  void set_absent(HostId observer, HostId subject, bool is_absent, bool is_lost = false);

  SimulationContext& context_;
  std::vector<Agent> agents_;
  int tick_count_ = 0;
  std::pair<std::uint32_t, std::uint64_t> highest_commit_;  // a generation and an index
  std::vector<Absence> absences_;
  std::map<std::pair<HostId, HostId>, std::size_t> open_absences_;
};

}  // namespace rollcall::sim
