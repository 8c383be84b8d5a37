#pragma once

#include <cstdint>

#include "codec/progress/messages.h"

// Operations on progress::Summary. Merging is associative and commutative after apply_limit().
namespace rollcall::stragglers {

void add_worker(progress::Summary& summary, progress::WorkerProgress worker, bool is_hung);
void merge_summary(progress::Summary& summary, const progress::Summary& other);
// Sorts the lists, and truncates them to `limit` unless that is zero.
void apply_limit(progress::Summary& summary, std::uint32_t limit);

}  // namespace rollcall::stragglers
