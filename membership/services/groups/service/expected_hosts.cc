#include "membership/services/groups/service/expected_hosts.h"

#include <algorithm>

#include "codec/table/keys.h"

namespace rollcall::groups {
namespace {

constexpr std::size_t kMaxResolvedHostCount = 256;
constexpr Duration kResolveInterval = std::chrono::seconds(5);

}  // namespace

ExpectedHosts::ExpectedHosts(const agent::Config& config, const agent::NodeView* nodes)
    : config_(config), nodes_(nodes), count_(config.expected_node_count) {
  const std::vector<agent::Host>& hosts = config.roster.empty() ? config.seeds : config.roster;
  if (count_ == 0 && (!config.roster.empty() || hosts.size() > 1)) {
    std::set<std::pair<std::string_view, std::uint16_t>> distinct;
    for (const agent::Host& host : hosts) distinct.emplace(host.name, host.port);
    count_ = std::uint32_t(distinct.size());
    // Without the ports: one that is not given is each agent's own.
    for (const auto& [name, port] : distinct)
      fingerprint_ += table::make_key(table::hash_text(name));
    if (hosts.size() <= kMaxResolvedHostCount || config.roster.empty()) short_list_ = hosts;
  }
  if (count_ != 0) fingerprint_ = table::make_key(fingerprint_ + count_);
}

bool ExpectedHosts::contains(const NodeRecord& node) const {
  if (config_.expected_node_count != 0) return true;
  const agent::NodeView::Node* known = nodes_ != nullptr ? nodes_->find(node.name) : nullptr;
  const auto is_expected = [this](const Address& address) { return addresses_.contains(address); };
  return (known != nullptr && known->member.on_roster) ||
         std::ranges::any_of(node.list_addresses(), is_expected) ||
         (has_self_ && node.name == config_.name) ||
         std::ranges::contains(short_list_, node.name, &agent::Host::name);
}

void ExpectedHosts::resolve_hosts(agent::Platform& platform,
                                  const std::function<void(Instant)>& on_resolved, Instant now) {
  if (pending_count_ != 0 || now < resolve_at_) return;
  resolve_at_ = now + kResolveInterval;
  pending_count_ = short_list_.size();
  for (const agent::Host& host : short_list_) {
    platform.resolve_host(
        host, [this, on_resolved](const agent::SeedResolution& resolution, Instant resolved_at) {
          --pending_count_;
          const std::size_t previous_count = addresses_.size() + (has_self_ ? 1 : 0);
          addresses_.insert_range(resolution.addresses);
          has_self_ = has_self_ || resolution.is_self;
          if (addresses_.size() + (has_self_ ? 1 : 0) != previous_count) on_resolved(resolved_at);
        });
  }
}

}  // namespace rollcall::groups
