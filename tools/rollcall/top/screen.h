#pragma once

#include "tools/rollcall/top/frame.h"

struct screen;  // ncurses' SCREEN

namespace rollcall::cli {

// Full-screen terminal output through ncurses, which also restores the terminal on a signal.
class Screen {
 public:
  enum class Input : std::uint8_t { kNone, kRedraw, kQuit };

  // Throws std::runtime_error if the terminal is of an unknown type.
  Screen();
  ~Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  [[nodiscard]] TerminalSize get_size() const;
  void draw_frame(const Frame& frame) const;
  // Reads key presses and resize events without blocking.
  [[nodiscard]] Input read_input() const;

 private:
  screen* screen_ = nullptr;
  bool use_color_ = false;
};

}  // namespace rollcall::cli
