#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <string_view>
#include <vector>

#include "codec/local/request.h"
#include "codec/local/response.h"
#include "membership/services/nodes/neighbour_budget.h"
#include "membership/services/nodes/node_view.h"

namespace rollcall::agent {

// One `rollcall ping`: a round trip to every other live node on each rail that both have enabled,
// each of their networks included.
class PingRound {
 public:
  static constexpr Duration kMaxTimeout = std::chrono::minutes(1);
  // Mean interval between first pings to successive nodes, so that acks do not queue.
  static constexpr Duration kSendInterval = std::chrono::microseconds(250);
  static constexpr int kMaxAttempts = 8;

  using SendPing = std::function<void(std::string_view node, Rail rail)>;
  using SendNetworkPing = std::function<void(std::string_view node, const Address& address)>;
  // Returns a live node's record.
  using FindRecord = std::function<const NodeRecord*(std::string_view node)>;

  // All rounds share `budget`.
  PingRound(const NodeView& nodes, std::string_view self, const local::Ping& request,
            NeighbourBudget& budget, Instant now);

  // Call before the first run_timers(). Adds the networks of `self` that are up or down.
  void add_networks(const NodeRecord& self, const FindRecord& find_record);

  // `network` is the rail name of one network, or empty for the rail as a whole.
  void on_ping_answered(std::string_view node, Rail rail, Duration round_trip,
                        std::string_view network = {});
  [[nodiscard]] Instant get_next_deadline() const;
  void run_timers(Instant now, const SendPing& send_ping, const SendNetworkPing& send_network_ping);

  [[nodiscard]] bool is_done() const;
  // Whether the round has had to wait for the budget.
  [[nodiscard]] bool is_throttled() const { return is_throttled_; }
  [[nodiscard]] const local::PingReport& get_report() const { return report_; }

 private:
  struct Retry {
    Instant deadline;
    std::size_t row;
    int attempt_count;
  };
  struct Target {
    Address primary_address;
    std::vector<Address> network_addresses;  // parallel to the row's networks
  };
  // Accounts for the addresses that the next attempt of `row` goes to.
  bool try_acquire_budget(std::size_t row, Instant now);
  void send_attempt(std::size_t row, int attempt_count, Instant now, const SendPing& send_ping,
                    const SendNetworkPing& send_network_ping);

  NeighbourBudget& budget_;
  local::PingReport report_;
  std::vector<Target> targets_;  // parallel to report_.rows
  bool is_throttled_ = false;
  std::size_t unanswered_count_ = 0;  // rails, over all rows
  std::size_t next_row_ = 0;
  Instant next_row_deadline_;
  Duration retry_interval_;
  std::deque<Retry> retries_;
};

}  // namespace rollcall::agent
