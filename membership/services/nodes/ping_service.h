#pragma once

#include <algorithm>
#include <list>

#include "membership/services/nodes/ping_round.h"
#include "membership/services/service.h"
#include "membership/swim/state/membership_view.h"

namespace rollcall::agent {

// Runs a PingRound for each `rollcall ping`.
class PingService final : public Service {
 public:
  static constexpr std::size_t kMaxRounds = 16;

  PingService(ServiceHost& host, Platform& platform, const NodeView& nodes)
      : host_(host), platform_(platform), nodes_(nodes) {}

  [[nodiscard]] Instant get_next_deadline() const override {
    Instant deadline = kNever;
    for (const Ping& ping : pings_) deadline = std::min(deadline, ping.round.get_next_deadline());
    return deadline;
  }

  void run_timers(Instant now) override {
    for (Ping& ping : pings_) {
      ping.round.run_timers(
          now,
          [&](std::string_view node, Rail rail) { host_.get_engine().send_ping(node, rail, now); },
          [&](std::string_view node, const Address& address) {
            host_.get_engine().send_network_ping(node, address, now);
          });
      if (ping.round.is_done()) host_.send_response(ping.caller, ping.round.get_report());
    }
    pings_.remove_if([](const Ping& ping) { return ping.round.is_done(); });
  }

  void handle_event(Event& event, Instant /*now*/) override {
    if (const auto* ack = std::get_if<PingAnswered>(&event)) {
      for (Ping& ping : pings_)
        ping.round.on_ping_answered(ack->node, ack->rail, ack->round_trip, ack->network);
    } else if (const auto* disconnected = std::get_if<ClientDisconnected>(&event)) {
      pings_.remove_if([&](const Ping& ping) { return ping.caller.id == disconnected->client; });
    }
  }

  bool handle_request(const Caller& caller, const local::Request& request, Instant now) override {
    using local::ErrorCode, local::Refused;
    const auto* ping = std::get_if<local::Ping>(&request);
    if (ping == nullptr) return false;
    if (ping->timeout > PingRound::kMaxTimeout) {
      host_.send_response(caller, Refused{ErrorCode::kTooLarge, "a ping's timeout is at most 1m"});
    } else if (pings_.size() == kMaxRounds) {
      host_.send_response(
          caller,
          Refused{ErrorCode::kBusy, "too many pings are in progress; try again when one is done"});
    } else {
      const bool is_v4 = host_.get_engine().get_self().address.is_v4();
      budget_.set_table(platform_.read_neighbour_table(is_v4));
      pings_.push_back({caller, PingRound(nodes_, host_.get_config().name, *ping, budget_, now)});
      add_networks(pings_.back().round);
    }
    return true;
  }

  void report_status(StatusSnapshot& snapshot) const override {
    if (std::ranges::none_of(pings_, &PingRound::is_throttled, &Ping::round)) return;
    snapshot.report.problems.push_back(
        {"ping-throttled", "",
         "the nodes do not fit in the kernel's neighbour table, so 'ping' pauses for a minute "
         "after "
         "each batch; raise net.ipv4.neigh.default.gc_thresh3, or its IPv6 equivalent"});
  }

 private:
  struct Ping {
    Caller caller;
    PingRound round;
  };

  void add_networks(PingRound& round) {
    const swim::Engine& engine = host_.get_engine();
    round.add_networks(engine.get_self(), [&engine](std::string_view node) {
      const swim::Member* member = engine.get_view().find(peer::hash_to_position(node));
      return member ? &member->get_record() : nullptr;
    });
  }

  ServiceHost& host_;
  Platform& platform_;
  const NodeView& nodes_;
  NeighbourBudget budget_;
  std::list<Ping> pings_;
};

}  // namespace rollcall::agent
