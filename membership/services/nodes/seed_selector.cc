#include "membership/services/nodes/seed_selector.h"

#include <algorithm>
#include <random>
#include <utility>

#include "codec/base/backoff.h"

namespace rollcall::agent {
namespace {

// Each wait is a 16th of the time since the last success.
constexpr Backoff kRoundBackoff{SeedSelector::kMinRoundInterval, SeedSelector::kMaxRoundInterval,
                                17. / 16};
constexpr Backoff kLookupBackoff{SeedSelector::kMinRoundInterval, SeedSelector::kLookupTtl,
                                 17. / 16};

std::string format_resolve_error(const Host& host, const std::string& error) {
  return "cannot resolve " + host.name + ": " + error + "; retrying, but check the name";
}

}  // namespace

SeedSelector::SeedSelector(const Config& config, NodeView& nodes, Log& log, Callbacks callbacks,
                           std::uint64_t entropy)
    : config_(config), nodes_(nodes), log_(log), callbacks_(std::move(callbacks)) {
  seeds_.reserve(config.seeds.size());
  for (const Host& host : config.seeds) seeds_.push_back({.host = &host});
  std::ranges::shuffle(seeds_, std::minstd_rand(entropy));
}

void SeedSelector::start_rounds(Instant now) { last_change_ = next_round_ = now; }

void SeedSelector::on_host_resolved(std::size_t index, SeedResolution resolution, Instant now) {
  Seed& seed = seeds_.at(index);
  const std::string& name = seed.host->name;
  if (resolution.error.empty()) {
    if (seed.failing_since != kNever) log_.write_line(LogCategory::kInfo, name + " resolves now");
    seed.failing_since = kNever;
    seed.next_lookup_at = now + kLookupTtl;
    seed.resolution = std::move(resolution);
    if (seed.resolution.is_self) nodes_.set_host_alias(name, config_.name);
    nodes_.set_host_addresses(name, seed.resolution.addresses);
    address_update_at_ = now;
    return;
  }
  if (seed.failing_since == kNever) {
    seed.failing_since = now;
    log_.write_line(LogCategory::kWarning, format_resolve_error(*seed.host, resolution.error));
  }
  seed.next_lookup_at = now + kLookupBackoff.get_delay_after(now - seed.failing_since) / 2;
  // Keep the previously resolved addresses.
  seed.resolution.error = std::move(resolution.error);
  nodes_.set_missing_reason(name, "its name does not resolve: " + seed.resolution.error);
}

void SeedSelector::on_node_joined(Instant now) {
  if (next_round_ == kNever) return;
  last_change_ = now;
  next_round_ = std::min(next_round_, now + kMinRoundInterval);
}

void SeedSelector::on_node_down(Instant now) {
  if (last_change_ == kNever || seeds_.empty()) return;
  next_round_ = std::min(next_round_, now + kRoundBackoff.get_delay_after(now - last_change_));
}

void SeedSelector::on_addresses_changed(Instant now) {
  if (last_change_ == kNever) return;
  for (Seed& seed : seeds_) {
    seed.resolution.is_self = false;
    if (seed.next_lookup_at != kNever) seed.next_lookup_at = now;
    if (seed.failing_since != kNever) seed.failing_since = now;
  }
  start_rounds(now);
}

void SeedSelector::run_timers(Instant now) {
  if (now < get_next_deadline()) return;
  if (now >= next_round_) advance_window(now);
  address_update_at_ = kNever;
  std::vector<Address> addresses;
  for (const std::size_t index : window_) {
    const Seed& seed = seeds_[index];
    if (is_member(seed)) continue;
    addresses.insert(addresses.end(), seed.resolution.addresses.begin(),
                     seed.resolution.addresses.end());
  }
  std::ranges::sort(addresses);
  if (addresses != active_addresses_)
    callbacks_.set_seeds(active_addresses_ = std::move(addresses));
}

std::vector<local::Problem> SeedSelector::get_problems(std::size_t limit) const {
  std::vector<local::Problem> problems;
  for (const Seed& seed : seeds_) {
    if (seed.failing_since == kNever || is_member(seed)) continue;
    problems.push_back(
        {"unresolved", seed.host->name, format_resolve_error(*seed.host, seed.resolution.error)});
    if (problems.size() == limit) break;
  }
  return problems;
}

void SeedSelector::advance_window(Instant now) {
  window_.clear();
  for (std::size_t step = 0; step < seeds_.size() && window_.size() < window_size_; ++step) {
    cursor_ = (cursor_ + 1) % seeds_.size();
    Seed& seed = seeds_[cursor_];
    if (is_member(seed)) continue;
    window_.push_back(cursor_);
    if (seed.next_lookup_at > now) continue;
    seed.next_lookup_at = kNever;
    callbacks_.resolve_host(cursor_, *seed.host);
  }
  window_size_ = kWindowSize;
  next_round_ = window_.empty() ? kNever : now + kRoundBackoff.get_delay_after(now - last_change_);
}

bool SeedSelector::is_member(const Seed& seed) const {
  const auto is_live = [](const NodeView::Node* node) {
    return node != nullptr && node->member.status.is_live();
  };
  const NodeView::Node* named_node = nodes_.find_by_host_name(seed.host->name);
  // A seed with this node's name is still resolved: it may be another agent that uses the same
  // name.
  if (is_live(named_node) && named_node->addresses.front().port == seed.host->port &&
      named_node->member.name != config_.name) {
    return true;
  }
  // A name may resolve to several agents, including this one.
  return std::ranges::any_of(
             seed.resolution.addresses,
             [&](const Address& address) { return nodes_.has_live_node_at(address); }) ||
         (seed.resolution.is_self && seed.resolution.addresses.empty());
}

}  // namespace rollcall::agent
