#pragma once

#include <filesystem>
#include <string>

// Paths that depend on the user's home directory.
namespace rollcall::cli {

// Expands a leading `~/`, which no shell expands in a config file or after `--flag=`. Throws
// std::invalid_argument.
std::string parse_path(const std::string& text);

// Both are empty without a home directory.
std::filesystem::path get_state_directory();
std::filesystem::path get_default_journal_directory();

}  // namespace rollcall::cli
