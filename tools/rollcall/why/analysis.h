#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/rollcall/why/history.h"

namespace rollcall::why {

// Failures with one cause, in one incident.
struct FailureGroup {
  std::vector<const Failure*> failures;  // in time order; never empty
};

// Refers to the failures of a History.
struct Analysis {
  const Failure* first = nullptr;
  // The other failures that may have been the first, given the uncertainty of their times.
  std::vector<const Failure*> rivals;
  // An incident ends when no failure follows for a minute.
  std::span<const Failure> first_incident;
  std::vector<FailureGroup> groups;  // of the failures other than `first`, the earliest few
  std::size_t ungrouped_count = 0;
};

Analysis analyze_history(const History& history);

// One line of what followed the first failure: a group or an epoch.
struct SummaryRow {
  std::int64_t time_us = 0;
  std::string text;
  const Cause* cause = nullptr;  // null for an epoch
};

// The sentences of the text and HTML reports. They contain users' text, unescaped.
struct Summary {
  std::string job;
  std::string first_failure;
  std::string first_details;
  std::vector<std::string> stderr_lines;
  std::string order_note;  // empty if the order is certain
  std::vector<SummaryRow> rows;
  std::vector<std::string> notes;
};

Summary summarize_history(const History& history, const Analysis& analysis);

// `rank 7 of train on n7`, `worker n7/reco`, `host n7`.
std::string describe_member(const History& history, const Failure& failure);
// `aborted (signal 6)`; fits after one subject or several.
std::string describe_cause(const Cause& cause);
// `+5.2ms`.
std::string format_offset(std::int64_t offset_us);
// `2027-01-07 23:52:11.123`, in local time.
std::string format_date_and_time(local::WallTime time);

}  // namespace rollcall::why
