#include "membership/client/core/straggler_list.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace rollcall::client {

bool StragglerList::add_response(local::Response response) {
  auto* part = std::get_if<local::GroupProgress>(&response);
  if (part == nullptr) {
    std::ranges::sort(groups, {}, &local::GroupProgress::group);
  } else if (!groups.empty() && groups.back().group == part->group) {
    groups.back().stragglers.append_range(part->stragglers | std::views::as_rvalue);
  } else {
    groups.push_back(std::move(*part));
  }
  return part == nullptr;
}

StragglerList fetch_stragglers(Connection agent, const local::ListStragglers& request) {
  agent.send_request(request);
  for (StragglerList list;;) {
    auto response = agent.receive_response(make_deadline(kResponseTimeout));
    if (!response) throw agent.make_timeout_error();
    if (list.add_response(std::move(*response))) return list;
  }
}

}  // namespace rollcall::client
