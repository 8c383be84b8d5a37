#include "tools/rollcall/output/text_format.h"

#include <cstring>
#include <ctime>
#include <format>
#include <ranges>

#include "codec/text/duration.h"
#include "codec/text/strings.h"

namespace rollcall::cli {
namespace {

using local::EventType;

std::string describe_member_event(const local::Event& event, const local::Member& member) {
  if (event.type == EventType::kRail) {
    const auto [name, state] = get_changed_rail(event);
    return std::format("{} {}", name, to_name(state));
  }
  const bool includes_identity =
      event.type == EventType::kJoined || event.type == EventType::kUpdated;
  std::string description =
      includes_identity ? member.address : std::string(to_name(member.status.reason));
  append_item(description, format_member_detail(member));
  if (includes_identity) append_item(description, format_tags(member.tags));
  return description;
}

}  // namespace

TextStyle get_style(State state) {
  constexpr std::array kStyles{TextStyle::kMissing, TextStyle::kSuccess, TextStyle::kWarning,
                               TextStyle::kError, TextStyle::kDim};
  return kStyles.at(std::size_t(state));
}

TextStyle get_style(const local::Event& event) {
  switch (event.type) {
    case EventType::kJoined:
    case EventType::kCleared:
    case EventType::kRecovered:
    case EventType::kConnected: return TextStyle::kSuccess;
    case EventType::kSuspect:
    case EventType::kGap: return TextStyle::kWarning;
    case EventType::kFailed:
    case EventType::kIsolated:
    case EventType::kAgentLost: return TextStyle::kError;
    case EventType::kLeft:
    case EventType::kSynced: return TextStyle::kDim;
    case EventType::kRail:
      return event.member && get_changed_rail(event).state == RailState::kUp ? TextStyle::kSuccess
                                                                             : TextStyle::kWarning;
    default: return TextStyle::kPlain;
  }
}

bool has_inactive_port(const local::Member& node) {
  return node.port_state != PortState::kNoAdapter && node.port_state != PortState::kActive;
}

std::string format_count(std::size_t count, std::string_view noun) {
  return std::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::vector<std::pair<std::string, State>> list_state_counts(const local::StateCounts& counts) {
  using enum State;
  std::vector<std::pair<std::string, State>> items;
  for (const State state : {kAlive, kSuspect, kFailed, kLeft, kMissing}) {
    const std::uint32_t count = counts.at(std::size_t(state));
    if (count > 0) items.emplace_back(std::format("{} {}", count, to_name(state)), state);
  }
  return items;
}

std::string format_state_counts(const local::StateCounts& counts) {
  const std::string text = join_items(list_state_counts(counts) | std::views::keys);
  return text.empty() ? "none" : text;
}

std::string format_local_time(local::WallTime time) {
  const auto whole_seconds = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t seconds = whole_seconds.time_since_epoch().count();
  std::tm local_time{};
  ::localtime_r(&seconds, &local_time);
  return std::format("{:02}:{:02}:{:02}.{:03}", local_time.tm_hour, local_time.tm_min,
                     local_time.tm_sec, (time - whole_seconds).count() / 1000);
}

std::string format_age(Duration age) {
  if (age >= std::chrono::minutes(1)) return format_rounded_duration(age);
  return std::to_string(std::max<std::int64_t>(age / std::chrono::seconds(1), 0)) + 's';
}

std::string format_tags(const Tags& tags) {
  std::string text;
  for (const auto& [key, value] : tags) append_item(text, key + '=' + value, " ");
  return text;
}

std::string format_rails(const local::Member& node) {
  std::string text;
  for (const auto& [name, state] : list_rails(node)) {
    append_item(text, name, ",");
    if (state == RailState::kDown) text += ":down";
  }
  return text;
}

std::string format_failure_detail(const local::Member& member) {
  std::string text;
  if (member.signal) {
    text = std::format("signal {} ({})", *member.signal, ::strsignal(*member.signal));
  } else if (member.exit_code) {
    text = std::format("exit code {}", *member.exit_code);
  }
  if (member.oom) append_item(text, "out of memory");
  append_item(text, member.detail);
  return text;
}

std::string format_member_detail(const local::Member& member) {
  std::string text = format_failure_detail(member);
  if (member.rank) {
    append_item(text, "rank " + std::to_string(*member.rank));
    append_item(text, member.group, " of ");
  } else if (!member.group.empty()) {
    append_item(text, "group " + member.group);
  }
  if (member.pid != 0) append_item(text, "pid " + std::to_string(member.pid));
  if (has_inactive_port(member)) {
    append_item(text, std::format("adapter port {}", to_name(member.port_state)));
  }
  return text;
}

std::string_view get_event_subject(const local::Event& event) {
  return event.member ? event.member->name : event.from;
}

std::string describe_event(const local::Event& event) {
  if (event.member) return describe_member_event(event, *event.member);
  switch (event.type) {
    case EventType::kMessage: return event.topic + ": " + event.text;
    case EventType::kIsolated: return "this node cannot reach any peer";
    case EventType::kConnected: return "this node reaches the cluster again";
    case EventType::kAgentLost: return "lost the connection to the local agent; reconnecting";
    default: return event.text;
  }
}

std::string format_event_details(const local::Event& event) {
  return join_items(std::array{std::string(get_event_subject(event)), describe_event(event)}, "  ");
}

void print_event(Output& out, const local::Event& event) {
  const std::string_view name = to_name(event.type);
  const std::string details = format_event_details(event);
  out.write_text(format_local_time(event.time), TextStyle::kDim);
  out.write_spaces(2).write_text(name, get_style(event));
  if (!details.empty()) out.write_spaces(kEventColumnWidth - name.size()).write_text(details);
  out.end_line();
}

}  // namespace rollcall::cli
