#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "tools/sim/cluster.h"

namespace rollcall::sim {

using namespace std::chrono_literals;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;

inline constexpr Timers kFastTimers{.fail_after = 250ms};

// A simulated cluster that records events as text. An invariant violation fails the test.
class ClusterFixture : public Cluster {
 public:
  explicit ClusterFixture(std::size_t host_count, const Timers& timers = kFastTimers,
                          std::uint64_t seed = 1)
      : Cluster(host_count, seed, timers), events_(host_count) {
    get_context().event_logger = [this](HostId host, const std::string& event) {
      if (!event.starts_with("amended") && !event.starts_with("warning"))
        events_[host].push_back(event);
    };
  }
  ~ClusterFixture() { EXPECT_THAT(get_checker().get_violations(), IsEmpty()); }
  ClusterFixture(const ClusterFixture&) = delete;
  ClusterFixture& operator=(const ClusterFixture&) = delete;

  // Starts a converged cluster with an empty event log.
  void start_cluster(const StartOptions& options) {
    start_converged(options);
    clear_events();
  }
  void start_cluster() { start_cluster({}); }
  void clear_events() { std::ranges::fill(events_, std::vector<std::string>{}); }

  void undo_after(Duration duration, const UndoFault& undo) {
    run_for(duration);
    undo();
  }
  testing::AssertionResult assert_converges(Duration timeout) {
    if (wait_for_convergence(timeout)) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "views did not converge: " << describe_incorrect_view();
  }

  [[nodiscard]] const std::vector<std::string>& get_events(HostId host) const {
    return events_[host];
  }
  // Returns the number of events, over all nodes, that start with `prefix`.
  [[nodiscard]] std::size_t count_events(std::string_view prefix) const {
    std::size_t event_count = 0;
    for (const auto& host_events : events_) {
      event_count += std::ranges::count_if(host_events,
                                           [&](auto& event) { return event.starts_with(prefix); });
    }
    return event_count;
  }
  [[nodiscard]] std::uint64_t get_bytes_sent(HostId host) const {
    return get_node(host)->get_bytes_sent();
  }
  // Runs for `duration`, and returns the bytes that `host` sent meanwhile.
  std::uint64_t measure_bytes_sent(HostId host, Duration duration) {
    const std::uint64_t before = get_bytes_sent(host);
    run_for(duration);
    return get_bytes_sent(host) - before;
  }
  [[nodiscard]] swim::Report get_report(HostId host) const {
    return get_node(host)->get_engine().get_report();
  }

  void write_slot(HostId host, std::uint16_t slot, const std::string& text,
                  swim::Urgency urgency = swim::Urgency::kUrgent) {
    get_node(host)->call_engine([=](swim::Engine& engine, Instant now) {
      engine.write_slot(slot, Bytes(text.begin(), text.end()), urgency, now);
    });
  }

 private:
  std::vector<std::vector<std::string>> events_;
};

}  // namespace rollcall::sim
