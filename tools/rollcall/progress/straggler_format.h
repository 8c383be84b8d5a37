#pragma once

#include <span>
#include <string>
#include <vector>

#include "codec/local/progress.h"
#include "codec/text/json_writer.h"

// The output that `stragglers` and `top` share.
namespace rollcall::cli {

struct StragglerRow {
  const local::Straggler* straggler;
  std::uint64_t leading_step;

  [[nodiscard]] std::uint64_t get_lag() const { return leading_step - straggler->step; }
};

// The stragglers of all `groups`, the furthest behind first.
std::vector<StragglerRow> list_straggler_rows(std::span<const local::GroupProgress> groups);

// Writes the key `stragglers`.
void write_stragglers(JsonWriter& json, std::span<const local::GroupProgress> groups);

// `g at step 42: rank 3 at 41, rank 7 at 42; 62 waiting`.
std::string format_straggler_summary(const local::GroupProgress& group, std::size_t max_count);

}  // namespace rollcall::cli
