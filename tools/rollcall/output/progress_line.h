#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>

namespace rollcall::cli {

// A terminal status line, overwritten on each update and erased by the destructor.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { set_text(""); }

  void set_text(const std::string& text) {
    if (!is_foreground_ || text == current_text_) return;
    current_text_ = text;
    static_cast<void>(std::fprintf(stderr, "\r%s\x1b[K", text.c_str()));
  }

 private:
  // A background job would overwrite the shell prompt.
  bool is_foreground_ = ::tcgetpgrp(STDERR_FILENO) == ::getpgrp();
  std::string current_text_;
};

}  // namespace rollcall::cli
