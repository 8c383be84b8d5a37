#pragma once

#include <string>

#include "tools/rollcall/why/analysis.h"

namespace rollcall::why {

// One page with no script and no external resource: the summary, and timelines of hosts against
// time. Its size depends on the number of pixels, not of failures.
std::string render_html(const History& history, const Analysis& analysis, const Summary& summary);

}  // namespace rollcall::why
