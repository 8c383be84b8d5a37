#pragma once

#include <format>
#include <string>
#include <vector>

#include "codec/local/event.h"
#include "codec/local/worker_requests.h"
#include "codec/table/reader.h"

// Workers' events and table entries as text, for comparison in tests.
namespace rollcall::workers {

using Lines = std::vector<std::string>;

inline local::RegisterWorker make_rank_request(std::uint32_t rank, std::uint32_t size) {
  return {.name = std::format("r{}", rank), .group = "g", .rank = Rank(rank), .group_size = size};
}

// As "failed a/w exited 3".
inline std::string format_event(local::EventType type, const local::Member& member) {
  std::string line = std::format("{} {}", to_name(type), member.name);
  if (member.status.reason != Reason::kNone) line.append(" ").append(to_name(member.status.reason));
  if (member.exit_code) line += std::format(" {}", *member.exit_code);
  if (member.signal) line += std::format(" signal {}", *member.signal);
  return line;
}

inline std::string format_entry(table::Entry entry) {
  if (!entry.has_flag(table::Entry::kPresent)) return "unknown";
  return std::format("{}{}{}", to_name(entry.state), entry.reason == Reason::kNone ? "" : " ",
                     to_name(entry.reason));
}

inline std::string check_handle(const table::Table& table, const std::string& name,
                                std::uint64_t instance) {
  return format_entry(lookup_entry(table, table::make_handle(table::hash_text(name), instance)));
}

inline std::string check_rank(const table::Table& table, std::uint32_t rank,
                              const std::string& group = "g") {
  const table::Key key = table::make_group_key(group);
  const table::Entry entry = lookup_rank_entry(table, key, Rank(rank));
  const table::Entry compact = lookup_compact_rank_entry(table, key, Rank(rank));
  return table::CompactEntry::from_entry(entry).byte ==
                 table::CompactEntry::from_entry(compact).byte
             ? format_entry(entry)
             : "compact entry mismatch";
}

inline std::string check_epid(const table::Table& table, std::uint64_t epid) {
  return format_entry(lookup_entry(table, table::make_epid_key(epid)));
}

}  // namespace rollcall::workers
