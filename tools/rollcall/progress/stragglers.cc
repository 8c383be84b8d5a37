#include <algorithm>
#include <format>

#include "codec/hostlist/hostlist.h"
#include "codec/text/escape.h"
#include "membership/client/core/straggler_list.h"
#include "tools/rollcall/output/table.h"
#include "tools/rollcall/output/text_format.h"
#include "tools/rollcall/progress/straggler_format.h"
#include "tools/rollcall/subcommands/command.h"

namespace rollcall::cli {
namespace {

using local::GroupProgress;

void print_json(Output& out, std::span<const GroupProgress> groups) {
  JsonWriter json = out.begin_json_line();
  write_stragglers(json, groups);
  json.write_key("groups").begin_array();
  for (const GroupProgress& group : groups) {
    json.begin_object()
        .write_field("group", group.group)
        .write_field("leading_step", group.leading_step)
        .write_field("worker_count", group.worker_count)
        .write_field("straggler_count", group.straggler_count)
        .write_field("waiting_count", group.waiting_count)
        .write_array_field("waiting_ranks", group.waiting_ranks)
        .write_field("complete", group.is_complete)
        .write_array_field("silent_nodes", group.silent_nodes)
        .end_object();
  }
  json.end_array();
  out.end_json_line();
}

std::string describe_group(const GroupProgress& group) {
  std::string text =
      std::format("{}: {} up to step {}, {} behind, {} waiting", group.group,
                  format_count(group.worker_count, "worker"), group.leading_step,
                  group.straggler_count == 0 ? "none" : std::to_string(group.straggler_count),
                  group.waiting_count == 0 ? "none" : std::to_string(group.waiting_count));
  append_item(text, hostlist::compress_numbers({std::from_range, group.waiting_ranks}),
              group.waiting_ranks.size() == 1 ? ": rank " : ": ranks ");
  return text;
}

void warn_incomplete(const GroupProgress& group) {
  const std::string cause = group.silent_nodes.empty()
                                ? "some of its ranks are missing or suspect"
                                : hostlist::compress_hosts(group.silent_nodes) + " did not respond";
  print_error("stragglers",
              std::format("the list for group {} is incomplete: {}; see 'rollcall members --group'",
                          quote_text(group.group), cause));
}

void print_text(Output& out, std::span<const GroupProgress> groups) {
  if (groups.empty()) return out.write_line("No group with running workers was found.");
  const std::vector<StragglerRow> rows = list_straggler_rows(groups);
  Table table{"MEMBER", "GROUP", "RANK", "STEP", "BEHIND", "STATE"};
  for (const StragglerRow& row : rows) {
    const auto& [member, step, is_waiting] = *row.straggler;
    const bool is_hung = member.status.reason == Reason::kHung;
    table.add_cell(member.name)
        .add_cell(member.group)
        .add_cell(member.rank ? std::to_string(*member.rank) : "")
        .add_cell(std::to_string(step))
        .add_cell(std::to_string(row.get_lag()))
        .add_cell(is_hung ? "hung" : (is_waiting ? "waiting" : "running"),
                  is_hung ? TextStyle::kError : TextStyle::kPlain);
  }
  if (!rows.empty()) {
    table.print_rows(out);
    out.end_line();
  }
  for (const GroupProgress& group : groups) {
    out.write_line(describe_group(group));
    if (!group.is_complete) warn_incomplete(group);
  }
}

}  // namespace

int execute_stragglers(Command& command) {
  local::ListStragglers request;
  const auto on_group = [&request](const std::string& name) {
    if (name.empty()) throw std::invalid_argument("the group is empty; name one, or leave it out");
    request.group = name;
  };
  command.add_option("--group", "GROUP", on_group, "Only this group");
  command.set_footer(
      "A worker is behind another of its group if it is at a lower step, or if it is at the same\n"
      "step and only the other is waiting. See 'rollcall progress'.");
  command.parse_client_options();
  const client::StragglerList list = client::fetch_stragglers(command.connect_to_agent(), request);
  (command.json ? print_json : print_text)(command.out, list.groups);
  return kExitSuccess;
}

}  // namespace rollcall::cli
