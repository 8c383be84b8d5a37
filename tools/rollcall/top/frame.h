#pragma once

#include <string>
#include <vector>

#include "tools/rollcall/output/output.h"
#include "tools/rollcall/top/top_model.h"

namespace rollcall::cli {

struct TerminalSize {
  std::size_t columns = 0;
  std::size_t rows = 0;
};

struct Span {
  std::string text;  // escaped
  TextStyle style = TextStyle::kPlain;
};
using Line = std::vector<Span>;
using Frame = std::vector<Line>;

// The result fits in `size` for any cluster size.
Frame render_frame(const TopModel& model, TerminalSize size, local::WallTime now);

}  // namespace rollcall::cli
