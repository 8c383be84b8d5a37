#include "tools/sim/faults.h"

#include <algorithm>
#include <format>
#include <ranges>

namespace rollcall::sim {
namespace {

using namespace std::chrono_literals;
using Kind = Fault::Kind;
using UndoFault = Cluster::UndoFault;
using std::chrono::milliseconds;

// The worst network conditions that the guarantees cover.
constexpr std::uint32_t kMaxLossPercent = 30;
constexpr std::uint32_t kMaxDelayMs = 50;

constexpr std::size_t kOperationsPerFault = 10;

UndoFault terminate_agent(Cluster& cluster, const Fault& fault, HostId host) {
  if (fault.kind == Kind::kCrash) cluster.kill_agent(host);
  if (fault.kind == Kind::kPowerLoss) cluster.power_off(host);
  if (fault.kind == Kind::kLeave) cluster.leave_cluster(host);
  if (fault.parameter % 2 == 1) return {};
  return [&cluster, host, clock_behind = fault.parameter % 4 == 2] {
    if (cluster.get_node(host)) cluster.kill_agent(host);
    cluster.start_agent(host, {.seeds = list_hosts(0, cluster.get_host_count()),
                               .wall_clock_error = clock_behind ? -1h : 0h});
  };
}

UndoFault change_tag(Node& node, std::uint32_t value) {
  node.call_engine([value](swim::Engine& engine, Instant now) {
    engine.set_tags({{"amount", std::to_string(value)}}, now);
  });
  return {};
}

// Returns the function that reverts `fault`, or an empty one.
UndoFault begin_fault(Cluster& cluster, const Fault& fault) {
  const HostId host = fault.host % cluster.get_host_count();
  std::vector<HostId> affected_hosts(1 + fault.parameter % cluster.get_host_count());
  for (std::size_t i = 0; i < affected_hosts.size(); ++i)
    affected_hosts[i] = (host + i) % cluster.get_host_count();
  Node* node = cluster.get_context().find_live_node(host);

  switch (fault.kind) {
    case Kind::kCrash:
    case Kind::kPowerLoss:
    case Kind::kLeave: return node ? terminate_agent(cluster, fault, host) : UndoFault{};
    case Kind::kPause: return node ? cluster.pause_agent(host) : UndoFault{};
    case Kind::kUnplug: return cluster.unplug_host(host, true);
    case Kind::kSilentUnplug: return cluster.unplug_host(host, false);
    case Kind::kPartition: return cluster.partition_hosts(affected_hosts);
    case Kind::kOneWay: return cluster.block_path(host, affected_hosts.back());
    case Kind::kLoss:
      return cluster.set_packet_loss((1 + fault.parameter % kMaxLossPercent) / 100.0);
    case Kind::kDelay: return cluster.set_jitter(milliseconds(1 + fault.parameter % kMaxDelayMs));
    case Kind::kDuplication: return cluster.set_duplication(fault.parameter % 100 / 100.0);
    case Kind::kTcpDropped:
      return cluster.filter_tcp(affected_hosts, SimulatedNetwork::Firewall::kDropsTcp);
    case Kind::kTcpReset:
      return cluster.filter_tcp(affected_hosts, SimulatedNetwork::Firewall::kResetsTcp);
    case Kind::kTag: return node ? change_tag(*node, fault.parameter) : UndoFault{};
    case Kind::kOperation: break;
  }
  const auto& checkers = cluster.get_context().service_checkers;
  checkers.at(fault.parameter % checkers.size())
      ->run_operation(host % cluster.get_service_host_count(), fault.parameter / checkers.size());
  return {};
}

// Until `end`, some hosts at a time lose one network, by carrier loss or silently.
void inject_network_faults(Cluster& cluster, Instant end) {
  EventScheduler& scheduler = cluster.get_context().scheduler;
  const auto draw_duration = [&](Duration maximum) {
    return milliseconds(cluster.draw_random_below(maximum / 1ms));
  };
  const Duration duration = std::min<Duration>(draw_duration(4s), end - cluster.get_now());
  if (duration < 0s) return;
  const std::size_t host_count = cluster.get_host_count();
  const std::array host_counts{1UZ, 1 + cluster.draw_random_below(host_count), host_count};
  const std::vector<HostId> hosts =
      cluster.pick_hosts(host_counts.at(cluster.draw_random_below(host_counts.size())));
  const int subnet = int(cluster.draw_random_below(cluster.get_network_count()));
  const bool carrier_lost = cluster.draw_random_below(2) == 0;
  for (const HostId host : hosts) {
    if (const auto& event_logger = cluster.get_context().event_logger)
      event_logger(host, std::format("fault: {} of eth{} for {}ms", carrier_lost ? "unplug" : "cut",
                                     subnet, duration / 1ms));
  }
  scheduler.schedule_after(duration, cluster.detach_network(hosts, subnet, carrier_lost));
  scheduler.schedule_after(duration + 1ms + draw_duration(2s),
                           [&cluster, end] { inject_network_faults(cluster, end); });
}

}  // namespace

std::string Fault::to_string() const {
  return std::string(kNames.at(std::size_t(kind))) + " of host " + std::to_string(host) + " at " +
         std::to_string(start_offset.count()) + "ms for " + std::to_string(duration.count()) +
         "ms, amount " + std::to_string(parameter);
}

void inject_faults(Cluster& cluster, std::span<const Fault> faults) {
  EventScheduler& scheduler = cluster.get_context().scheduler;
  Duration end_offset{};
  for (const Fault& fault : faults) {
    end_offset = std::max<Duration>(end_offset, fault.start_offset + fault.duration);
    scheduler.schedule_after(fault.start_offset, [&, fault] {
      const auto& event_logger = cluster.get_context().event_logger;
      if (event_logger)
        event_logger(fault.host % cluster.get_host_count(), "fault: " + fault.to_string());
      if (UndoFault undo = begin_fault(cluster, fault))
        scheduler.schedule_after(fault.duration, std::move(undo));
    });
  }
  if (cluster.get_network_count() > 1)
    inject_network_faults(cluster, cluster.get_now() + end_offset);
  cluster.run_for(end_offset);
}

std::vector<Fault> generate_faults(Cluster& cluster, std::size_t fault_count, Duration period) {
  const auto draw_duration = [&](Duration maximum) {
    return milliseconds(cluster.draw_random_below(maximum / 1ms + 1));
  };
  const Timers& timers = cluster.get_timers();
  const std::array<Duration, 3> max_durations{timers.fail_after, 4 * timers.fail_after,
                                              timers.stall_after * 5 / 4};
  std::vector<Fault> faults(fault_count * (1 + kOperationsPerFault));
  for (Fault& fault : faults) {
    fault = {.kind = Kind(cluster.draw_random_below(Fault::kNames.size())),
             .start_offset = draw_duration(period),
             .duration =
                 draw_duration(max_durations.at(cluster.draw_random_below(max_durations.size()))),
             .host = HostId(cluster.draw_random_below(cluster.get_host_count())),
             .parameter = std::uint32_t(cluster.draw_random_below(1U << 16))};
  }
  for (Fault& fault : faults | std::views::drop(fault_count)) {
    fault.kind = Kind::kOperation;
    fault.duration = {};
  }
  std::ranges::stable_sort(faults, {}, &Fault::start_offset);
  return faults;
}

}  // namespace rollcall::sim
