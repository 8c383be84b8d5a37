#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <format>
#include <system_error>

#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "tools/rollcall/output/json_format.h"
#include "tools/rollcall/subcommands/command.h"
#include "tools/rollcall/user_paths.h"
#include "tools/rollcall/why/html_report.h"
#include "tools/rollcall/why/journal_reader.h"
#include "transport/os/clock.h"
#include "transport/os/descriptor.h"
#include "transport/os/file.h"

namespace rollcall::cli {
namespace {

using why::Analysis;
using why::Failure;
using why::History;

void print_text(Output& out, const Analysis& analysis, const why::Summary& summary) {
  out.write_line(summary.job, TextStyle::kDim);
  out.end_line();
  if (analysis.first == nullptr) {
    out.write_line("There was no failure.", TextStyle::kSuccess);
  } else {
    out.write_line("First failure: " + summary.first_failure, TextStyle::kError);
    out.write_spaces(2).write_line(summary.first_details);
  }
  if (!summary.order_note.empty())
    out.write_spaces(2).write_line(summary.order_note, TextStyle::kWarning);
  if (!summary.stderr_lines.empty())
    out.write_spaces(2).write_line("The end of its standard error:");
  for (const std::string& line : summary.stderr_lines)
    out.write_text("  | ", TextStyle::kDim).write_line(line);
  if (!summary.rows.empty()) out.write_raw("\n").write_line("What followed:", TextStyle::kBold);
  for (const why::SummaryRow& row : summary.rows) {
    out.write_line(std::format(
        "{:>9}  {}", why::format_offset(row.time_us - analysis.first->time_us), row.text));
  }
  if (!summary.notes.empty()) out.end_line();
  for (const std::string& note : summary.notes) out.write_line(note, TextStyle::kWarning);
}

// The fields of a `failed` event, in which `seq` is the position in time order.
void write_failure(JsonWriter& json, const History& history, const Failure& failure) {
  const local::Member member = history.make_member(failure);
  json.begin_object()
      .write_field("seq", &failure - history.failures.data() + 1)
      .write_field("time", format_timestamp(member.since))
      .write_field("event", to_name(local::EventType::kFailed));
  write_member_fields(json, member);
  json.write_field("uncertainty_ms", failure.uncertainty_us / 1000.0);
  if (const auto time_us = history.find_recovery_time(failure))
    json.write_field("recovered", format_timestamp(history.to_wall_time(*time_us)));
  if (const std::string_view text = history.get_stderr(failure); !text.empty())
    json.write_field("stderr", text);
  json.end_object();
}

void print_json(Output& out, const History& history, const Analysis& analysis) {
  JsonWriter json = out.begin_json_line();
  json.write_field("cluster", history.cluster)
      .write_field("start", format_timestamp(history.to_wall_time(history.start_us)))
      .write_field("end", format_timestamp(history.to_wall_time(history.end_us)))
      .write_field("host_count", history.hosts.size())
      .write_field("complete", history.is_complete)
      .write_field("order_certain", analysis.rivals.empty());
  json.write_key("writers").begin_array();
  for (const why::Host& host : history.hosts) {
    if (host.is_writer) json.write_value(host.name);
  }
  json.end_array().write_key("first");
  if (analysis.first == nullptr) {
    json.write_null();
  } else {
    write_failure(json, history, *analysis.first);
  }
  json.write_key("may_be_first").begin_array();
  for (const Failure* rival : analysis.rivals) json.write_value(history.get_name(*rival));
  json.end_array().write_key("followed").begin_array();
  for (const Failure& failure : history.failures) {
    if (&failure != analysis.first) write_failure(json, history, failure);
    out.flush_if_large();
  }
  json.end_array().write_key("epochs").begin_array();
  for (const journal::EpochRecord& epoch : history.epochs) {
    json.begin_object()
        .write_field("time", format_timestamp(history.to_wall_time(std::int64_t(epoch.time_us))))
        .write_field("group", epoch.group)
        .write_field("epoch", epoch.number)
        .write_field("state", epoch.is_undersized ? "undersized" : "active")
        .write_field("member_count", epoch.member_count)
        .end_object();
    out.flush_if_large();
  }
  json.end_array();
  out.end_json_line();
}

// The file is private, since the page may hold a worker's output.
void write_page(const std::string& path, std::string_view page) {
  const Descriptor file(
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR));
  struct stat status{};
  const bool is_private =
      file && ::fstat(file.get(), &status) == 0 &&
      (!S_ISREG(status.st_mode) || ::fchmod(file.get(), S_IRUSR | S_IWUSR) == 0);
  if (is_private && write_all(file.get(), Bytes(std::from_range, page))) return;
  const std::string cause = std::generic_category().message(errno);
  throw std::runtime_error(
      std::format("cannot write {}: {}; give --html another path", quote_text(path), cause));
}

void filter_failures(History& history, const std::string& group, std::optional<Duration> max_age) {
  const local::WallTime now = get_wall_time();
  std::erase_if(history.failures, [&](const Failure& failure) {
    const bool is_of_other_group = !group.empty() && failure.cause.kind == local::Kind::kWorker &&
                                   history.get_group(failure) != group;
    return is_of_other_group || (max_age && history.to_wall_time(failure.time_us) < now - *max_age);
  });
  std::erase_if(history.epochs,
                [&](const auto& epoch) { return !group.empty() && epoch.group != group; });
}

}  // namespace

int execute_why(Command& command) {
  std::string cluster;
  std::string directory;
  std::string group;
  std::string html_path;
  std::optional<Duration> max_age;
  command.add_string("--cluster", "NAME", cluster, "The cluster, such as slurm-4711")
      .set_default_text("the latest")
      .set_env_variable("ROLLCALL_CLUSTER");
  command
      .add_option(
          "--journal", "DIRECTORY", [&](const auto& text) { directory = parse_path(text); },
          "Where the agents wrote the journal")
      .set_default_text("~/.local/state/rollcall/journal")
      .set_env_variable("ROLLCALL_JOURNAL");
  command.add_string("--group", "GROUP", group, "Ignore the workers of other groups");
  command.add_option(
      "--since", "DURATION", [&](const auto& text) { max_age = parse_duration(text); },
      "Ignore failures older than this");
  command.add_string("--html", "FILE", html_path, "Also write a timeline of hosts against time");
  command.add_json_flag(command.json);
  command.set_footer("It needs no agent. The exit status is 0 whether or not anything failed.");
  command.parse_options();
  if (directory.empty()) directory = get_default_journal_directory();
  if (directory.empty()) throw std::invalid_argument("no home directory; give --journal");

  History history = why::read_latest_job(directory, cluster);
  filter_failures(history, group, max_age);
  const Analysis analysis = why::analyze_history(history);
  const why::Summary summary = why::summarize_history(history, analysis);
  if (!html_path.empty()) write_page(html_path, why::render_html(history, analysis, summary));
  if (command.json) {
    print_json(command.out, history, analysis);
  } else {
    print_text(command.out, analysis, summary);
  }
  return kExitSuccess;
}

}  // namespace rollcall::cli
