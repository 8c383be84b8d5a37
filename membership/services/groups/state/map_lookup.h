#pragma once

#include <limits>
#include <ranges>

#include "codec/agreement/state.h"

namespace rollcall::groups {

// Returns one node's entries of State::participants or State::claims.
auto get_node_range(auto& map, agreement::NodeId node) {
  return std::ranges::subrange(map.lower_bound({node, 0}),
                               map.upper_bound({node, std::numeric_limits<std::uint64_t>::max()}));
}

// Returns the value of `key`, or null.
auto* find_value(auto& map, const auto& key) {
  const auto found = map.find(key);
  return found != map.end() ? &found->second : nullptr;
}

}  // namespace rollcall::groups
