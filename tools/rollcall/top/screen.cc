#include "tools/rollcall/top/screen.h"

#include <clocale>
#include <stdexcept>

#define NCURSES_NOMACROS
#include <curses.h>

namespace rollcall::cli {
namespace {

struct CursesStyle {
  short color;
  attr_t attributes;
};
// Indexed by TextStyle, whose value is also the color pair number.
constexpr std::array<CursesStyle, 7> kCursesStyles{{{-1, A_NORMAL},
                                                    {COLOR_GREEN, A_NORMAL},
                                                    {COLOR_YELLOW, A_BOLD},
                                                    {COLOR_RED, A_BOLD},
                                                    {COLOR_MAGENTA, A_BOLD},
                                                    {-1, A_DIM},
                                                    {-1, A_BOLD}}};

constexpr int kControlL = 0x0c;

}  // namespace

Screen::Screen() {
  static_cast<void>(std::setlocale(LC_CTYPE, ""));
  screen_ = ::newterm(nullptr, stdout, stdin);
  if (screen_ == nullptr) {
    throw std::runtime_error("the terminal type is unknown on this host; set TERM=xterm");
  }
  ::cbreak();
  ::noecho();
  ::nodelay(stdscr, true);
  ::curs_set(0);
  use_color_ = is_color_enabled() && ::has_colors();
  if (!use_color_) return;
  ::start_color();
  ::use_default_colors();
  for (std::size_t style = 1; style < kCursesStyles.size(); ++style) {
    ::init_pair(short(style), kCursesStyles.at(style).color, -1);
  }
}

Screen::~Screen() {
  ::endwin();
  ::delscreen(screen_);
}

TerminalSize Screen::get_size() const { return {std::size_t(COLS), std::size_t(LINES)}; }

void Screen::draw_frame(const Frame& frame) const {
  ::werase(stdscr);
  int row = 0;
  for (const Line& line : frame) {
    ::wmove(stdscr, row++, 0);
    ::wclrtobot(stdscr);  // wide characters may have wrapped from the previous line
    for (const Span& span : line) {
      const auto style = short(span.style);
      ::wattr_set(stdscr, kCursesStyles.at(style).attributes, use_color_ ? style : short{0},
                  nullptr);
      ::waddstr(stdscr, span.text.c_str());
    }
  }
  ::wrefresh(stdscr);
}

Screen::Input Screen::read_input() const {
  Input input = Input::kNone;
  for (int key = 0; (key = ::wgetch(stdscr)) != ERR; input = Input::kRedraw) {
    if (key == 'q' || key == 'Q') return Input::kQuit;
    if (key == kControlL) ::clearok(stdscr, true);
  }
  return input;
}

}  // namespace rollcall::cli
