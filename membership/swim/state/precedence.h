#pragma once

#include <tuple>

#include "codec/base/node_record.h"

namespace rollcall::swim {

// Positive for terminal statuses, which a generation cannot refute. More specific ranks higher.
constexpr int get_finality(Status status) {
  if (status.reason == Reason::kForgotten) return 4;
  if (status.state == State::kLeft) return 3;
  if (status.reason == Reason::kCrashed) return 2;
  return status.reason == Reason::kRestarted ? 1 : 0;
}

constexpr bool is_final(Status status) { return get_finality(status) > 0; }

// Failed, but able to recover.
constexpr bool is_lost(Status status) { return !status.is_live() && !is_final(status); }

// A status that its subject can refute.
constexpr bool is_refutable(Status status) {
  return status.state == State::kSuspect || (status.state == State::kFailed && !is_final(status));
}

// Decides which of two records for one name takes precedence. The order is total, so the result is
// independent of arrival order.
inline bool has_precedence_over(const NodeRecord& candidate, const NodeRecord& existing) {
  const auto to_sort_key = [](const NodeRecord& record) {
    return std::tuple(record.generation, get_finality(record.status), record.incarnation,
                      record.status.state, record.status.reason);
  };
  return to_sort_key(candidate) > to_sort_key(existing);
}

}  // namespace rollcall::swim
