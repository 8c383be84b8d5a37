#include "tools/rollcall/user_paths.h"

#include <pwd.h>
#include <unistd.h>

#include <stdexcept>

#include "transport/os/environment.h"

namespace rollcall::cli {

std::string parse_path(const std::string& text) {
  if (text.empty()) throw std::invalid_argument("the path is empty; give one, or leave it out");
  if (!text.starts_with("~/")) return text;
  std::string home(get_env("HOME"));
  // `srun --export=NONE` leaves a job without HOME.
  if (const passwd* user = home.starts_with('/') ? nullptr : getpwuid(geteuid()))
    home = user->pw_dir;
  if (home.starts_with('/')) return (home == "/" ? "" : home) + text.substr(1);
  throw std::invalid_argument("no home directory; set HOME, or give an absolute --key-file");
}

std::filesystem::path get_state_directory() {
  const std::filesystem::path directory(get_env("XDG_STATE_HOME"));
  try {
    return (directory.is_absolute() ? directory.native() : parse_path("~/.local/state")) +
           "/rollcall";
  } catch (const std::invalid_argument&) {
    return {};
  }
}

std::filesystem::path get_default_journal_directory() {
  const std::filesystem::path state_directory = get_state_directory();
  return state_directory.empty() ? state_directory : state_directory / "journal";
}

}  // namespace rollcall::cli
