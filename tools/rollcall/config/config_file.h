#pragma once

#include <string>

#include "tools/rollcall/option_parser.h"

namespace rollcall::config {

// Sets each of the parsed `options` from the TOML file at `path`, unless a flag or variable set it.
// Throws std::invalid_argument, whose text names the file and the line.
//
// CLI11 2.1's own reader gives the file precedence over variables, and truncates a string at `#`.
void apply_config_file(const std::string& path, cli::OptionParser& options);

}  // namespace rollcall::config
