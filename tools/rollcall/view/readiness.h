#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "codec/base/address.h"
#include "codec/hostlist/host.h"
#include "tools/rollcall/view/cluster_view.h"
#include "tools/rollcall/view/filter.h"

namespace rollcall::cli {

// The progress of `rollcall wait`: how many of the expected members are alive.
struct ReadinessStatus {
  [[nodiscard]] bool is_ready() const { return alive_count >= expected_count; }

  std::size_t expected_count = 0;
  std::size_t alive_count = 0;
  // Those with a known name: a host or a rank's number, and a reason such as `failed: crashed`.
  std::vector<std::pair<std::string, std::string>> unready_members;
  std::string group;  // of ranks
};

// Maps each host name resolved so far to its IP addresses.
using ResolvedAddresses = std::map<std::string, std::vector<Address>>;

// These functions count a member if it is alive and matches `filter`.

// Matches each host to a node by short or qualified name, or else by address.
ReadinessStatus count_hosts(const ClusterView& view, const MemberFilter& filter,
                            const std::vector<hostlist::Host>& hosts,
                            const ResolvedAddresses& addresses);

ReadinessStatus count_nodes(const ClusterView& view, const MemberFilter& filter,
                            std::size_t expected_count);

// Any workers, or those of `group`.
ReadinessStatus count_workers(const ClusterView& view, const MemberFilter& filter,
                              std::size_t expected_count, const std::optional<std::string>& group);

// Returns nullopt if there is no roster.
std::optional<ReadinessStatus> count_roster(const ClusterView& view, const MemberFilter& filter);

// Ranks 0 to `expected_count` - 1 of `group`, by default the group with the most alive ranks.
ReadinessStatus count_ranks(const ClusterView& view, const MemberFilter& filter,
                            std::uint32_t expected_count, const std::optional<std::string>& group);

}  // namespace rollcall::cli
