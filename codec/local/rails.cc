#include <algorithm>

#include "codec/local/event.h"

namespace rollcall::local {

std::vector<NamedRail> list_rails(const Member& node) {
  std::vector<NamedRail> rails;
  for (const Rail rail : kRails) {
    if (node.rails[rail] != RailState::kOff)
      rails.push_back({std::string(to_name(rail)), node.rails[rail]});
    if (rail == Rail::kUdp) rails.append_range(node.networks);
  }
  return rails;
}

NamedRail get_changed_rail(const Event& event) {
  if (event.network.empty())
    return {std::string(to_name(event.rail)), event.member->rails[event.rail]};
  const std::vector<NamedRail>& networks = event.member->networks;
  const auto found = std::ranges::find(networks, event.network, &NamedRail::name);
  return {event.network, found == networks.end() ? RailState::kOff : found->state};
}

}  // namespace rollcall::local
