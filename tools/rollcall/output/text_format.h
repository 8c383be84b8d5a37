#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "codec/local/event.h"
#include "codec/local/status_report.h"
#include "tools/rollcall/output/output.h"

// Human-readable formatting of members and events. Results are unescaped: Output and Table escape.
namespace rollcall::cli {

// The width of the event name column.
inline constexpr std::size_t kEventColumnWidth = 12;

inline constexpr std::string_view kIsolatedMessage =
    "this node is isolated, so it cannot tell who is alive";
inline constexpr std::string_view kMinorityMessage =
    "this node sees no more than half of the cluster, and the rest may be running";

TextStyle get_style(State state);
TextStyle get_style(const local::Event& event);

bool has_inactive_port(const local::Member& node);

// Groups pairs of a name and a cause by cause.
auto group_names_by_cause(const auto& pairs) {
  std::map<std::string, std::vector<std::string>> groups;
  for (const auto& [name, cause] : pairs) groups[cause].push_back(name);
  return groups;
}

// `1 node`, `3 nodes`.
std::string format_count(std::size_t count, std::string_view noun);
// `30 alive` and the like for each nonzero count, in display order.
std::vector<std::pair<std::string, State>> list_state_counts(const local::StateCounts& counts);
// `30 alive, 2 failed`, or `none`.
std::string format_state_counts(const local::StateCounts& counts);
// `12:00:01.250`.
std::string format_local_time(local::WallTime time);
// `12s`, `3m20s`.
std::string format_age(Duration age);
// `rack=4 role=db`.
std::string format_tags(const Tags& tags);
// `udp,psm2:down`.
std::string format_rails(const local::Member& node);
// `exit code 3`, `signal 9 (Killed)`, followed by `member.detail`.
std::string format_failure_detail(const local::Member& member);
// The failure detail, followed by `rank 3 of reco, pid 4711` or a node's adapter port.
std::string format_member_detail(const local::Member& member);

// The member or the sender.
std::string_view get_event_subject(const local::Event& event);
// The event's details, excluding its name and subject.
std::string describe_event(const local::Event& event);

// The subject and the description.
std::string format_event_details(const local::Event& event);

// `12:00:01.250  failed      n3  crashed`, in local time.
void print_event(Output& out, const local::Event& event);

}  // namespace rollcall::cli
