#include "tools/rollcall/output/json_format.h"

#include <chrono>
#include <ranges>

namespace rollcall::cli {
namespace {

void write_node_fields(JsonWriter& json, const local::Member& node) {
  json.write_field_or_null("address", node.address);
  json.write_key("rails").begin_object();
  for (const auto& [name, state] : list_rails(node)) json.write_field(name, to_name(state));
  json.end_object();
  if (node.port_state != PortState::kNoAdapter)
    json.write_field("port_state", to_name(node.port_state));
}

void write_worker_fields(JsonWriter& json, const local::Member& worker) {
  json.write_field_or_null("node", worker.node);
  json.write_field_or_null("pid", worker.pid);
  json.write_field_or_null("group", worker.group);
  json.write_key("rank");
  worker.rank ? json.write_value(worker.rank->get_value()) : json.write_null();
  json.write_field_or_null("epid", worker.epid);
  if (worker.exit_code) json.write_field("exit_code", *worker.exit_code);
  if (worker.signal) json.write_field("signal", *worker.signal);
  if (worker.oom) json.write_field("oom", true);
}

}  // namespace

// strftime(3) would account for a third of the time to print a large view.
std::string format_timestamp(local::WallTime time) {
  const auto day = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(day);
  const std::chrono::hh_mm_ss time_of_day(time - day);
  std::string text = "0000-00-00T00:00:00.000000Z";
  const auto write_digits = [&text](std::size_t last_index, std::size_t digit_count,
                                    std::uint64_t number) {
    for (; digit_count > 0; --digit_count, number /= 10)
      text[last_index--] = char('0' + number % 10);
  };
  write_digits(3, 4, std::uint64_t(int(date.year())));
  write_digits(6, 2, unsigned(date.month()));
  write_digits(9, 2, unsigned(date.day()));
  write_digits(12, 2, std::uint64_t(time_of_day.hours().count()));
  write_digits(15, 2, std::uint64_t(time_of_day.minutes().count()));
  write_digits(18, 2, std::uint64_t(time_of_day.seconds().count()));
  write_digits(25, 6, std::uint64_t(time_of_day.subseconds().count()));
  return text;
}

double to_milliseconds(Duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

void write_member_fields(JsonWriter& json, const local::Member& member) {
  json.write_field("member", member.name)
      .write_field("kind", to_name(member.kind))
      .write_field("state", to_name(member.status.state));
  json.write_field_or_null("reason", to_name(member.status.reason));
  json.write_field("since", format_timestamp(member.since)).write_object_field("tags", member.tags);
  if (member.kind == local::Kind::kNode) {
    write_node_fields(json, member);
  } else {
    write_worker_fields(json, member);
  }
  if (!member.detail.empty()) json.write_field("detail", member.detail);
}

void write_event(JsonWriter json, const local::Event& event) {
  json.begin_object()
      .write_field("seq", event.seq)
      .write_field("time", format_timestamp(event.time))
      .write_field("event", to_name(event.type));
  if (event.member) {
    write_member_fields(json, *event.member);
    if (event.type == local::EventType::kRail) {
      const auto [name, state] = get_changed_rail(event);
      json.write_field("rail", name).write_field("rail_state", to_name(state));
    }
  } else if (event.type == local::EventType::kMessage) {
    json.write_field("from", event.from)
        .write_field("topic", event.topic)
        .write_field("text", event.text);
  } else if (!event.text.empty()) {
    json.write_field("detail", event.text);
  }
  json.end_object();
}

void write_state_counts(JsonWriter& json, std::string_view name, const local::StateCounts& counts) {
  json.write_object_field(name, std::views::zip(kStateNames, counts));
}

}  // namespace rollcall::cli
