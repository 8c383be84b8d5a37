#include "tools/rollcall/why/analysis.h"

#include <algorithm>
#include <csignal>
#include <ctime>
#include <flat_map>
#include <format>
#include <ranges>
#include <set>

#include "codec/hostlist/hostlist.h"
#include "codec/text/duration.h"
#include "codec/text/strings.h"
#include "tools/rollcall/output/text_format.h"

namespace rollcall::why {
namespace {

using cli::format_count;
using local::Kind;

// Longer than the timeouts through which one failure commonly causes the next.
constexpr std::int64_t kIncidentGapUs = 60'000'000;
// On a host whose CPUs are all busy, a dying process and its agent each wait a few time slices.
constexpr std::int64_t kMaxExitDelayUs = 25'000;
constexpr std::size_t kMaxGroupCount = 16;
constexpr std::size_t kMaxEpochRows = 8;
constexpr std::size_t kMaxNamedRivals = 3;
constexpr std::size_t kMaxListBytes = 80;

std::string format_interval(std::int64_t interval_us) {
  return format_rounded_duration(std::chrono::microseconds(interval_us));
}

std::span<const Failure> get_leading_incident(std::span<const Failure> failures) {
  const auto last = std::ranges::adjacent_find(failures, [](const Failure& a, const Failure& b) {
    return b.time_us - a.time_us > kIncidentGapUs;
  });
  return last == failures.end() ? failures : std::span(failures.begin(), last + 1);
}

// The failures that no other certainly precedes. A worker that failed with its node is not one.
std::vector<const Failure*> list_candidates(std::span<const Failure> incident) {
  const std::int64_t latest_start =
      std::ranges::min(incident | std::views::transform(&Failure::get_latest_time));
  std::vector<const Failure*> candidates;
  std::set<std::uint32_t> failed_hosts;
  for (const Failure& failure : incident) {
    if (failure.get_earliest_time() > latest_start) continue;
    candidates.push_back(&failure);
    if (failure.cause.kind == Kind::kNode) failed_hosts.insert(failure.host);
  }
  std::erase_if(candidates, [&](const Failure* failure) {
    const auto& [kind, reason, exit_status] = failure->cause;
    return kind == Kind::kWorker && failed_hosts.contains(failure->host) &&
           (reason == Reason::kNodeFailed || reason == Reason::kAgentLost);
  });
  return candidates;
}

// Whether a worker ended as programs and launchers end it on a peer's failure.
bool is_typical_reaction(const Failure& failure) {
  const std::optional<std::int32_t> signal = failure.cause.exit_status.get_signal();
  return failure.cause.reason == Reason::kExited &&
         (!signal || signal == SIGABRT || signal == SIGTERM || signal == SIGPIPE);
}

// A death by another signal that only reactions precede, by so little that it may be dated late.
const Failure* find_late_death(std::span<const Failure> incident) {
  const auto death = std::ranges::find_if_not(incident, is_typical_reaction);
  const bool is_found = death != incident.end() && death->cause.reason == Reason::kExited &&
                        death->time_us - incident.front().time_us <= kMaxExitDelayUs;
  return is_found ? &*death : nullptr;
}

// Of failures that cannot be ordered, the one with the rarest cause is least likely a consequence.
void select_first(Analysis& analysis) {
  analysis.rivals = list_candidates(analysis.first_incident);
  std::flat_map<std::uint32_t, std::size_t> counts;
  for (const Failure& failure : analysis.first_incident) ++counts[failure.cause.get_key()];
  if (const Failure* death = find_late_death(analysis.first_incident);
      death != nullptr && !std::ranges::contains(analysis.rivals, death) &&
      counts[death->cause.get_key()] < counts[analysis.first_incident.front().cause.get_key()]) {
    analysis.rivals.push_back(death);
  }
  const auto first = std::ranges::min_element(analysis.rivals, {}, [&](const Failure* failure) {
    return counts[failure->cause.get_key()];
  });
  analysis.first = *first;
  analysis.rivals.erase(first);
}

void add_groups(Analysis& analysis, std::span<const Failure> incident) {
  const std::ptrdiff_t first_index = std::ssize(analysis.groups);
  for (const Failure& failure : incident) {
    if (&failure == analysis.first) continue;
    const auto group = std::ranges::find(
        analysis.groups.begin() + first_index, analysis.groups.end(), failure.cause.get_key(),
        [](const FailureGroup& other) { return other.failures.front()->cause.get_key(); });
    if (group != analysis.groups.end()) {
      group->failures.push_back(&failure);
    } else if (analysis.groups.size() < kMaxGroupCount) {
      analysis.groups.push_back({{&failure}});
    } else {
      ++analysis.ungrouped_count;
    }
  }
}

std::string shorten_list(std::string list) {
  if (list.size() <= kMaxListBytes) return list;
  return list.substr(0, std::min(list.rfind(',', kMaxListBytes), kMaxListBytes)) + ",...";
}

std::string describe_failure(const History& history, const Failure& failure) {
  std::string text = describe_cause(failure.cause);
  append_item(text, history.profiles[failure.profile].detail, ": ");
  if (const auto time_us = history.find_recovery_time(failure))
    text += ", and recovered after " + format_interval(*time_us - failure.time_us);
  return text;
}

std::string list_hosts(const History& history, const std::vector<const Failure*>& failures) {
  std::vector<bool> is_listed(history.hosts.size());
  std::vector<std::string> names;
  for (const Failure* failure : failures) {
    if (failure->host == kNoHost || is_listed[failure->host]) continue;
    is_listed[failure->host] = true;
    names.push_back(history.hosts[failure->host].name);
  }
  return shorten_list(hostlist::compress_hosts(std::move(names)));
}

// Empty unless the failures are of different ranks of one group.
std::string list_ranks(const History& history, const std::vector<const Failure*>& failures) {
  const std::string& group = history.get_group(*failures.front());
  std::vector<bool> is_listed(workers::kMaxGroupSize);
  std::vector<std::uint64_t> ranks;
  for (const Failure* failure : failures) {
    const std::uint32_t rank = failure->rank_plus_one - 1;
    if (rank >= is_listed.size() || is_listed[rank] || history.get_group(*failure) != group)
      return "";
    is_listed[rank] = true;
    ranks.push_back(rank);
  }
  return shorten_list(hostlist::compress_numbers(std::move(ranks))) + " of " + group;
}

// `499 ranks aborted within 2s: 0-6,8-499 of train on n[0-63]`.
std::string describe_group(const History& history, const FailureGroup& group) {
  const Failure& first = *group.failures.front();
  if (group.failures.size() == 1)
    return describe_member(history, first) + ' ' + describe_failure(history, first);
  std::string members = list_ranks(history, group.failures);
  const std::string_view noun =
      first.cause.kind == Kind::kNode ? "host" : (members.empty() ? "worker" : "rank");
  if (const std::string hosts = list_hosts(history, group.failures); !hosts.empty())
    append_item(members, first.cause.kind == Kind::kNode ? hosts : "on " + hosts, " ");
  const std::int64_t duration_us = group.failures.back()->time_us - first.time_us;
  std::string text = std::format(
      "{} {} {}", format_count(group.failures.size(), noun), describe_cause(first.cause),
      duration_us == 0 ? "at once" : "within " + format_interval(duration_us));
  append_item(text, members, ": ");
  return text;
}

std::string describe_job(const History& history) {
  std::vector<std::string> writers;
  for (const Host& host : history.hosts) {
    if (host.is_writer) writers.push_back(host.name);
  }
  return std::format("Cluster {}: {}, from {} for {}, recorded by {}", history.cluster,
                     format_count(history.hosts.size(), "host"),
                     format_date_and_time(history.to_wall_time(history.start_us)),
                     format_interval(history.end_us - history.start_us),
                     shorten_list(hostlist::compress_hosts(std::move(writers))));
}

std::string describe_rivals(const History& history, const Analysis& analysis) {
  if (analysis.rivals.empty()) return "";
  std::string names;
  for (const Failure* rival : analysis.rivals | std::views::take(kMaxNamedRivals))
    append_item(names, describe_member(history, *rival));
  if (analysis.rivals.size() > kMaxNamedRivals)
    names += std::format(" or {} more", analysis.rivals.size() - kMaxNamedRivals);
  return std::format("The order cannot be told: {} may have failed earlier.", names);
}

// Returns the number of epochs after `start_us` that have no row.
std::size_t add_epoch_rows(const History& history, std::int64_t start_us, Summary& summary) {
  std::size_t count = 0;
  for (const journal::EpochRecord& epoch : history.epochs) {
    if (std::int64_t(epoch.time_us) < start_us || ++count > kMaxEpochRows) continue;
    summary.rows.push_back({std::int64_t(epoch.time_us),
                            std::format("epoch {} of {}, with {}{}", epoch.number, epoch.group,
                                        format_count(epoch.member_count, "member"),
                                        epoch.is_undersized ? ", undersized" : "")});
  }
  return count - std::min(count, kMaxEpochRows);
}

}  // namespace

Analysis analyze_history(const History& history) {
  if (history.failures.empty()) return {};
  Analysis analysis{.first_incident = get_leading_incident(history.failures)};
  select_first(analysis);
  for (std::span<const Failure> rest = history.failures; !rest.empty();) {
    const std::span<const Failure> incident = get_leading_incident(rest);
    add_groups(analysis, incident);
    rest = rest.subspan(incident.size());
  }
  return analysis;
}

Summary summarize_history(const History& history, const Analysis& analysis) {
  Summary summary{.job = describe_job(history)};
  if (!history.is_complete)
    summary.notes.emplace_back("Some records are missing: a file was full, damaged or too slow.");
  if (analysis.first == nullptr) return summary;

  const Failure& first = *analysis.first;
  summary.first_failure = describe_member(history, first) + ' ' + describe_failure(history, first);
  summary.first_details = std::format("at {}, uncertainty {}",
                                      format_date_and_time(history.to_wall_time(first.time_us)),
                                      format_interval(first.uncertainty_us));
  if (first.pid != 0)
    summary.first_details += std::format("; {}, pid {}", history.get_name(first), first.pid);
  std::string_view text = history.get_stderr(first);
  if (text.ends_with('\n')) text.remove_suffix(1);
  for (const auto line : std::views::split(text, '\n'))
    summary.stderr_lines.emplace_back(std::string_view(line));
  summary.order_note = describe_rivals(history, analysis);

  for (const FailureGroup& group : analysis.groups) {
    const Failure& earliest = *group.failures.front();
    summary.rows.push_back({earliest.time_us, describe_group(history, group), &earliest.cause});
  }
  const std::size_t omitted_epoch_count = add_epoch_rows(history, first.time_us, summary);
  std::ranges::stable_sort(summary.rows, {}, &SummaryRow::time_us);
  std::string omitted;
  if (analysis.ungrouped_count > 0)
    omitted = format_count(analysis.ungrouped_count, "more failure");
  if (omitted_epoch_count > 0)
    append_item(omitted, format_count(omitted_epoch_count, "more epoch"), " and ");
  if (!omitted.empty())
    summary.notes.push_back(omitted + " followed; --json lists all, and --since the recent ones.");
  return summary;
}

std::string describe_member(const History& history, const Failure& failure) {
  if (failure.cause.kind == Kind::kNode) return std::format("host {}", history.get_name(failure));
  if (failure.rank_plus_one == 0) return std::format("worker {}", history.get_name(failure));
  const std::string rank =
      std::format("rank {} of {}", failure.rank_plus_one - 1, history.get_group(failure));
  return failure.host == kNoHost ? rank : rank + " on " + history.hosts[failure.host].name;
}

std::string describe_cause(const Cause& cause) {
  const workers::ExitStatus status = cause.exit_status;
  std::string outcome;
  if (status.is_oom_kill()) {
    outcome = "ran out of memory (OOM kill, signal 9)";
  } else if (status.get_signal() == SIGABRT) {
    outcome = "aborted (signal 6)";
  } else if (status.is_known()) {
    outcome = (status.get_signal() ? "died of " : "ended with ") +
              cli::format_failure_detail(
                  {.exit_code = status.get_exit_code(), .signal = status.get_signal()});
  }
  switch (cause.reason) {
    case Reason::kCrashed: return "had an agent crash";
    case Reason::kUnreachable: return "became unreachable";
    case Reason::kStalled: return "had an agent stall";
    case Reason::kRestarted: return "restarted";
    case Reason::kExited: return outcome.empty() ? "exited" : outcome;
    case Reason::kLaunchFailed: return "failed to launch";
    case Reason::kHung: return outcome.empty() ? "hung" : "hung, and then " + outcome;
    case Reason::kAgentLost: return "lost the agent";
    case Reason::kNodeFailed: return "failed with the host";
    default: return "failed";
  }
}

std::string format_offset(std::int64_t offset_us) {
  return (offset_us < 0 ? "-" : "+") + format_interval(std::abs(offset_us));
}

std::string format_date_and_time(local::WallTime time) {
  const std::time_t seconds =
      std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count();
  std::tm date{};
  ::localtime_r(&seconds, &date);
  return std::format("{}-{:02}-{:02} {}", date.tm_year + 1900, date.tm_mon + 1, date.tm_mday,
                     cli::format_local_time(time));
}

}  // namespace rollcall::why
