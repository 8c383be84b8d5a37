#include "tools/rollcall/view/readiness.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "codec/text/strings.h"
#include "tools/rollcall/output/text_format.h"

namespace rollcall::cli {
namespace {

using local::Member;

bool is_member_ready(const Member& member, const MemberFilter& filter) {
  return member.status.state == State::kAlive && filter.is_match(member);
}

// Picks between two members for one host or rank: ready first, then not missing, then newest.
void update_best_match(const Member*& current_match, const Member& candidate,
                       const MemberFilter& filter) {
  const auto get_priority = [&filter](const Member& member) {
    return std::tuple(is_member_ready(member, filter), member.status.state != State::kMissing,
                      member.since);
  };
  if (current_match == nullptr || get_priority(candidate) > get_priority(*current_match))
    current_match = &candidate;
}

void count_member(ReadinessStatus& readiness, const std::string& name, const Member* member,
                  const MemberFilter& filter) {
  if (member != nullptr && is_member_ready(*member, filter)) {
    ++readiness.alive_count;
    return;
  }
  std::string reason(to_name(member == nullptr ? State::kMissing : member->status.state));
  if (member != nullptr) {
    if (member->status.state == State::kAlive) reason += " without the tag";
    append_item(reason, to_name(member->status.reason), ": ");
    append_item(reason, format_failure_detail(*member), ": ");
  }
  readiness.unready_members.push_back({name, std::move(reason)});
}

}  // namespace

ReadinessStatus count_hosts(const ClusterView& view, const MemberFilter& filter,
                            const std::vector<hostlist::Host>& hosts,
                            const ResolvedAddresses& addresses) {
  hostlist::HostIndex<const Member*> by_name;
  std::unordered_multimap<std::string_view, const Member*> by_address;  // with and without the port
  for (const auto& [name, node] : view.nodes) {
    by_name.insert(name, &node);
    by_address.emplace(node.address, &node);
    by_address.emplace(std::string_view(node.address).substr(0, node.address.rfind(':')), &node);
  }
  ReadinessStatus readiness{.expected_count = hosts.size()};
  for (const hostlist::Host& host : hosts) {
    const Member* node = nullptr;
    const auto visit_match = [&](const Member* match) {
      update_best_match(node, *match, filter);
      return false;
    };
    by_name.find_if(host.name, visit_match);
    if (!host.address.empty()) by_name.find_if(host.address, visit_match);
    const auto match_address = [&](const Address& address) {
      std::string key = Address{address.ip, host.port}.to_string();
      if (host.port == 0) key.resize(key.rfind(':'));
      for (auto [entry, end] = by_address.equal_range(key); entry != end; ++entry) {
        update_best_match(node, *entry->second, filter);
      }
    };
    if (node == nullptr || node->status.state == State::kMissing) {
      const std::string& ip = host.address.empty() ? host.name : host.address;
      const auto address = Address::parse_ip(ip.substr(0, ip.find('%')), 0);
      if (address) match_address(*address);
      if (addresses.contains(host.name))
        std::ranges::for_each(addresses.at(host.name), match_address);
    }
    count_member(readiness, host.to_string(), node, filter);
  }
  return readiness;
}

ReadinessStatus count_nodes(const ClusterView& view, const MemberFilter& filter,
                            std::size_t expected_count) {
  ReadinessStatus readiness{.expected_count = expected_count};
  for (const auto& [name, node] : view.nodes) {
    if (filter.is_match(node) || node.status.state == State::kMissing) {
      count_member(readiness, name, &node, filter);
    }
  }
  if (readiness.is_ready()) readiness.unready_members.clear();
  return readiness;
}

ReadinessStatus count_workers(const ClusterView& view, const MemberFilter& filter,
                              std::size_t expected_count, const std::optional<std::string>& group) {
  ReadinessStatus readiness{.expected_count = expected_count, .group = group.value_or("")};
  for (const auto& [name, worker] : view.workers) {
    if (filter.is_match(worker) && (!group || worker.group == *group))
      count_member(readiness, name, &worker, filter);
  }
  if (readiness.is_ready()) readiness.unready_members.clear();
  return readiness;
}

std::optional<ReadinessStatus> count_roster(const ClusterView& view, const MemberFilter& filter) {
  ReadinessStatus readiness;
  for (const auto& [name, node] : view.nodes) {
    if (!node.on_roster) continue;
    ++readiness.expected_count;
    count_member(readiness, name, &node, filter);
  }
  return readiness.expected_count > 0 ? std::optional(std::move(readiness)) : std::nullopt;
}

ReadinessStatus count_ranks(const ClusterView& view, const MemberFilter& filter,
                            std::uint32_t expected_count, const std::optional<std::string>& group) {
  std::map<std::string_view, std::unordered_map<std::uint32_t, const Member*>> groups;
  for (const auto& [name, worker] : view.workers) {
    if (worker.rank && *worker.rank < expected_count && (!group || worker.group == *group)) {
      update_best_match(groups[worker.group][*worker.rank], worker, filter);
    }
  }

  ReadinessStatus readiness{.expected_count = expected_count, .group = group.value_or("")};
  std::pair<std::size_t, local::WallTime> best_score;  // alive count, then latest state change
  for (const auto& [name, ranks] : groups) {
    decltype(best_score) score;
    for (const auto& [rank, worker] : ranks) {
      if (is_member_ready(*worker, filter)) ++score.first;
      score.second = std::max(score.second, worker->since);
    }
    if (score >= best_score) std::tie(best_score, readiness.group) = std::pair(score, name);
  }
  const auto& ranks = groups[readiness.group];
  for (std::uint32_t rank = 0; rank < expected_count; ++rank) {
    const auto current_match = ranks.find(rank);
    count_member(readiness, std::to_string(rank),
                 current_match == ranks.end() ? nullptr : current_match->second, filter);
  }
  return readiness;
}

}  // namespace rollcall::cli
