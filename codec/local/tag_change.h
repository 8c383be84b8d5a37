#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codec/base/node_record.h"
#include "codec/local/response.h"

namespace rollcall::local {

// Applies `remove`, then `set`. If it returns Refused, the caller must discard `tags`.
std::optional<Refused> change_tags(Tags& tags, const Tags& set,
                                   const std::vector<std::string>& remove = {});

}  // namespace rollcall::local
