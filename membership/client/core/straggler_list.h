#pragma once

#include <vector>

#include "membership/client/core/connection.h"

namespace rollcall::client {

// Assembles the responses to one local::ListStragglers.
struct StragglerList {
  // Returns whether `response` was the last.
  bool add_response(local::Response response);

  std::vector<local::GroupProgress> groups;  // sorted by name
};

// Throws Error.
StragglerList fetch_stragglers(Connection agent, const local::ListStragglers& request);

}  // namespace rollcall::client
