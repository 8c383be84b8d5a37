#pragma once

#include <string>

#include "tools/rollcall/config/resolved_config.h"

namespace rollcall::config {

// The output of `agent --dry-run`, without and with --json.
std::string format_config_text(const ResolvedConfig& resolved);
std::string format_config_json(const ResolvedConfig& resolved);

}  // namespace rollcall::config
