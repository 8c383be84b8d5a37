#include "tools/rollcall/progress/straggler_format.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "codec/text/strings.h"
#include "tools/rollcall/output/json_format.h"

namespace rollcall::cli {

std::vector<StragglerRow> list_straggler_rows(std::span<const local::GroupProgress> groups) {
  std::vector<StragglerRow> rows;
  for (const local::GroupProgress& group : groups) {
    for (const local::Straggler& straggler : group.stragglers)
      rows.push_back({&straggler, group.leading_step});
  }
  std::ranges::stable_sort(rows, std::greater(), &StragglerRow::get_lag);
  return rows;
}

void write_stragglers(JsonWriter& json, std::span<const local::GroupProgress> groups) {
  json.write_key("stragglers").begin_array();
  for (const auto& [straggler, leading_step] : list_straggler_rows(groups)) {
    write_member_fields(json.begin_object(), straggler->member);
    json.write_field("step", straggler->step)
        .write_field("leading_step", leading_step)
        .write_field("waiting", straggler->is_waiting)
        .end_object();
  }
  json.end_array();
}

std::string format_straggler_summary(const local::GroupProgress& group, std::size_t max_count) {
  const auto listed = group.stragglers | std::views::take(max_count);
  std::string names;
  for (const auto& [member, step, is_waiting] : listed) {
    append_item(names, member.rank ? std::format("rank {} on {} at {}", member.rank->get_value(),
                                                 member.node, step)
                                   : std::format("{} at {}", member.name, step));
  }
  if (group.straggler_count > listed.size())
    append_item(names, std::format("{} more", group.straggler_count - listed.size()));
  if (group.waiting_count > 0) names += std::format("; {} waiting", group.waiting_count);
  return std::format("{} at step {}: {}", group.group, group.leading_step, names);
}

}  // namespace rollcall::cli
