#include "membership/services/nodes/ping_round.h"

#include <algorithm>
#include <optional>
#include <ranges>

namespace rollcall::agent {
namespace {

using local::PingReport;
using Outcome = PingReport::Outcome;

// Limits the burst of pings after a late wake-up.
constexpr Duration kMaxCatchUp = 16 * PingRound::kSendInterval;

// Returns the address of `peer` on `network`, which is one of those of `self`.
std::optional<Address> find_peer_address(const NodeRecord& self, const NetworkRail& network,
                                         const NodeRecord& peer) {
  std::optional<Address> routed_address;
  for (const Address& address : peer.list_addresses()) {
    const NetworkRail* remote = peer.find_network(address);
    if ((remote && remote->state == RailState::kOff) || self.has_address(address) ||
        match_network(self, peer, address) != &network)
      continue;
    if (address.is_in_subnet(network.address, network.prefix_bits)) return address;
    routed_address = address;
  }
  return routed_address;
}

}  // namespace

PingRound::PingRound(const NodeView& nodes, std::string_view self, const local::Ping& request,
                     NeighbourBudget& budget, Instant now)
    : budget_(budget),
      next_row_deadline_(now),
      retry_interval_(Duration(request.timeout) / kMaxAttempts) {
  const PerRail<RailState>& local_rails = nodes.find(self)->member.rails;
  for (const auto& [name, node] : nodes.get_nodes()) {
    if (name == self || !node.member.status.is_live()) continue;
    PingReport::Row& row = report_.rows.emplace_back(PingReport::Row{.node = name});
    targets_.push_back({node.addresses.front()});
    for (const Rail rail : kRails) {
      if (local_rails[rail] == RailState::kOff || node.member.rails[rail] == RailState::kOff)
        continue;
      row.rails[rail].outcome = Outcome::kNoResponse;
      ++unanswered_count_;
    }
  }
}

void PingRound::add_networks(const NodeRecord& self, const FindRecord& find_record) {
  for (const NetworkRail& network : self.networks) {
    if (network.state == RailState::kOff) continue;
    for (auto&& [row, target] : std::views::zip(report_.rows, targets_)) {
      const NodeRecord* peer = find_record(row.node);
      const auto address = peer ? find_peer_address(self, network, *peer) : std::nullopt;
      row.networks.push_back(
          {network.get_rail_name(), {address ? Outcome::kNoResponse : Outcome::kOff}});
      target.network_addresses.push_back(address.value_or(Address{}));
      if (address) ++unanswered_count_;
    }
  }
}

void PingRound::on_ping_answered(std::string_view node, Rail rail, Duration round_trip,
                                 std::string_view network) {
  const auto row = std::ranges::lower_bound(report_.rows, node, {}, &PingReport::Row::node);
  if (row == report_.rows.end() || row->node != node) return;
  const auto entry = std::ranges::find(row->networks, network, &PingReport::NetworkResult::name);
  if (!network.empty() && entry == row->networks.end()) return;
  PingReport::Result& result = network.empty() ? row->rails[rail] : entry->result;
  if (result.outcome != Outcome::kNoResponse) return;
  result = {Outcome::kAcked, round_trip};
  --unanswered_count_;
}

Instant PingRound::get_next_deadline() const {
  if (is_done()) return Instant::min();
  return std::min(next_row_ < report_.rows.size() ? next_row_deadline_ : kNever,
                  retries_.empty() ? kNever : retries_.front().deadline);
}

void PingRound::run_timers(Instant now, const SendPing& send_ping,
                           const SendNetworkPing& send_network_ping) {
  while (!retries_.empty() && retries_.front().deadline <= now) {
    const Retry retry = retries_.front();
    retries_.pop_front();
    if (retry.attempt_count == kMaxAttempts) continue;
    try_acquire_budget(retry.row, now);  // renews the entries
    send_attempt(retry.row, retry.attempt_count, now, send_ping, send_network_ping);
  }
  next_row_deadline_ = std::max(next_row_deadline_, now - kMaxCatchUp);
  for (; next_row_ < report_.rows.size() && next_row_deadline_ <= now;
       next_row_deadline_ += kSendInterval) {
    if (!try_acquire_budget(next_row_, now)) {
      is_throttled_ = true;
      next_row_deadline_ = budget_.get_retry_time();
      return;
    }
    send_attempt(next_row_++, 0, now, send_ping, send_network_ping);
  }
}

bool PingRound::is_done() const {
  return unanswered_count_ == 0 || (next_row_ == report_.rows.size() && retries_.empty());
}

bool PingRound::try_acquire_budget(std::size_t row, Instant now) {
  const auto try_acquire = [&](const Address& address) {
    return address.port == 0 || budget_.try_acquire(address, now);
  };
  return try_acquire(targets_[row].primary_address) &&
         std::ranges::all_of(targets_[row].network_addresses, try_acquire);
}

void PingRound::send_attempt(std::size_t row, int attempt_count, Instant now,
                             const SendPing& send_ping, const SendNetworkPing& send_network_ping) {
  bool sent = false;
  for (const Rail rail : kRails) {
    if (report_.rows[row].rails[rail].outcome != Outcome::kNoResponse) continue;
    send_ping(report_.rows[row].node, rail);
    sent = true;
  }
  for (const auto& [network, address] :
       std::views::zip(report_.rows[row].networks, targets_[row].network_addresses)) {
    if (network.result.outcome != Outcome::kNoResponse) continue;
    send_network_ping(report_.rows[row].node, address);
    sent = true;
  }
  if (sent) retries_.push_back({now + retry_interval_, row, attempt_count + 1});
}

}  // namespace rollcall::agent
