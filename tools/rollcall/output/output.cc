#include "tools/rollcall/output/output.h"

#include <unistd.h>

#include <array>

#include "tools/rollcall/command_error.h"
#include "transport/os/environment.h"

namespace rollcall::cli {

bool is_color_enabled() { return get_env("NO_COLOR").empty() && get_env("TERM") != "dumb"; }

Output::Output() : use_color_(::isatty(STDOUT_FILENO) == 1 && is_color_enabled()) {}

Output& Output::write_raw(std::string_view text, TextStyle style) {
  // Indexed by TextStyle.
  static constexpr std::array<std::string_view, 7> kStyleEscapes{
      "", "\x1b[32m", "\x1b[33m", "\x1b[1;31m", "\x1b[35m", "\x1b[2m", "\x1b[1m"};
  const bool is_styled = use_color_ && style != TextStyle::kPlain;
  if (is_styled) buffer_ += kStyleEscapes.at(std::size_t(style));
  buffer_ += text;
  if (is_styled) buffer_ += "\x1b[0m";
  return *this;
}

Output& Output::write_spaces(std::size_t count) {
  buffer_.append(count, ' ');
  return *this;
}

void Output::end_line() {
  buffer_ += '\n';
  flush_if_large();
}

void Output::flush_if_large() {
  constexpr std::size_t kFlushThresholdBytes = std::size_t{60} << 10;
  if (buffer_.size() >= kFlushThresholdBytes) flush();
}

void Output::flush() {
  print_output(buffer_);
  buffer_.clear();
}

}  // namespace rollcall::cli
