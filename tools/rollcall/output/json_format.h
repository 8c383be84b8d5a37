#pragma once

#include <string>

#include "codec/local/event.h"
#include "codec/local/status_report.h"
#include "codec/text/json_writer.h"

// JSON formatting of members and events.
namespace rollcall::cli {

// RFC 3339 in UTC, with microseconds.
std::string format_timestamp(local::WallTime time);

double to_milliseconds(Duration duration);

// Adds the member's fields to an open object.
void write_member_fields(JsonWriter& json, const local::Member& member);

void write_event(JsonWriter json, const local::Event& event);

// A field such as `"nodes": {"missing": 0, "alive": 3, ...}`.
void write_state_counts(JsonWriter& json, std::string_view name, const local::StateCounts& counts);

}  // namespace rollcall::cli
