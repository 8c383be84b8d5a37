#include <algorithm>
#include <deque>
#include <format>
#include <set>

#include "codec/hostlist/hostlist.h"
#include "codec/text/escape.h"
#include "codec/text/natural_order.h"
#include "tools/rollcall/output/json_format.h"
#include "tools/rollcall/output/table.h"
#include "tools/rollcall/output/text_format.h"
#include "tools/rollcall/subcommands/command.h"
#include "tools/rollcall/view/filter.h"
#include "transport/os/clock.h"

namespace rollcall::cli {
namespace {

using local::Member;

using Members = std::vector<const Member*>;

void print_hostlist(Command& command, const Members& members) {
  std::set<std::string> names;
  for (const Member* member : members) {
    const std::string& name = member->kind == local::Kind::kNode ? member->name : member->node;
    if (name.empty()) continue;  // a rank that never registered
    names.insert(name);
    // A host list parser would expand a name such as `a,b` or `n[1-9]` to other nodes.
    if (name.find_first_of(",; []") == std::string::npos) continue;
    throw std::runtime_error("the name " + quote_text(name) +
                             " is not valid in a host list; use --json without --hostlist");
  }
  const std::string list = hostlist::compress_hosts({std::from_range, names});
  if (!command.json) return command.out.write_line(list);
  command.out.begin_json_line().write_field("hostlist", list);
  command.out.end_json_line();
}

void print_json(Output& out, const Members& members, const local::Synced& synced) {
  JsonWriter json = out.begin_json_line();
  json.write_key("members").begin_array();
  for (const Member* member : members) {
    write_member_fields(json.begin_object(), *member);
    json.end_object();
    out.flush_if_large();
  }
  json.end_array();
  if (synced.isolated) json.write_field("isolated", true);
  if (synced.minority) json.write_field("minority", true);
  out.end_json_line();
}

void print_table(Output& out, const Members& members) {
  if (members.empty()) return out.write_line("No member matches.");
  const local::WallTime now = get_wall_time();
  Table table{"MEMBER", "STATE", "REASON", "FOR", "ADDRESS", "RAILS", "DETAIL", "TAGS"};
  for (const Member* member : members) {
    const TextStyle style = get_style(member->status.state);
    const std::string rails = member->status.is_live() ? format_rails(*member) : "";
    table.add_cell(member->name)
        .add_cell(to_name(member->status.state), style)
        .add_cell(to_name(member->status.reason), style)
        .add_cell(format_age(now - member->since))
        .add_cell(member->address)
        .add_cell(rails, rails.contains(':') ? TextStyle::kWarning : TextStyle::kPlain)
        .add_cell(format_member_detail(*member))
        .add_cell(format_tags(member->tags));
  }
  table.print_rows(out);
}

}  // namespace

int execute_members(Command& command) {
  MemberFilter filter;
  bool as_hostlist = false;
  filter.declare_state_option(command);
  filter.declare_kind_option(command);
  filter.declare_tag_option(command);
  filter.declare_worker_options(command);
  command.add_flag("--hostlist", as_hostlist, "Print the nodes as one list, such as n[1-3,7]");
  command.set_footer(
      "--hostlist includes the nodes of matching workers, unless the only filter is --state.");
  command.parse_client_options();

  std::deque<Member> storage;
  Members members;
  const local::Synced synced = command.connect_to_agent().fetch_view(
      [&](Member& member) {
        if (filter.is_match(member)) members.push_back(&storage.emplace_back(std::move(member)));
      },
      /*include_workers=*/as_hostlist ? filter.selects_workers()
                                      : filter.is_match(local::Kind::kWorker));
  // The view arrives nearly sorted, which suits a merge sort.
  std::ranges::stable_sort(members, NaturalLess(), &Member::name);

  const std::string_view warning = synced.isolated   ? kIsolatedMessage
                                   : synced.minority ? kMinorityMessage
                                                     : "";
  if (as_hostlist) {
    if (!warning.empty()) throw std::runtime_error(std::format("{}; ask on another node", warning));
    print_hostlist(command, members);
  } else if (command.json) {
    print_json(command.out, members, synced);
  } else {
    if (!warning.empty()) print_error("members", warning);
    print_table(command.out, members);
  }
  return kExitSuccess;
}

}  // namespace rollcall::cli
