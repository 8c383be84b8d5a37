#include <algorithm>
#include <format>
#include <ranges>
#include <unordered_set>

#include "codec/hostlist/hostlist.h"
#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "codec/text/strings.h"
#include "codec/workers/record.h"
#include "membership/client/core/subscription.h"
#include "membership/host/host_file.h"
#include "membership/host/job_hosts.h"
#include "tools/rollcall/output/progress_line.h"
#include "tools/rollcall/output/text_format.h"
#include "tools/rollcall/subcommands/background_resolver.h"
#include "tools/rollcall/subcommands/command.h"
#include "tools/rollcall/view/readiness.h"

namespace rollcall::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration kProgressInterval = 100ms;
// The minimum wait for a connected agent's view, even if --timeout is shorter.
constexpr Duration kViewTimeout = 1s;
constexpr std::size_t kMaxCauseCount = 20;

class Waiter {
 public:
  explicit Waiter(Command& command) : command_(command) {
    const auto on_list = [this](auto& list) {
      host_set_.insert_list(hostlist::expand_hosts(list));
    };
    const auto on_file = [this](auto& path) {
      host_set_.insert_list(hostlist::read_host_file(path));
    };
    const auto on_group = [this](const std::string& name) { group_ = name; };
    std::array selectors{
        command.add_option("--hosts", "LIST", on_list, "These nodes, such as n[1-4,7]; repeatable"),
        command.add_option("--hostfile", "FILE", on_file,
                           "The nodes in this host file; repeatable"),
        command.add_unsigned("--nodes", node_count_, 1, hostlist::kMaxHosts, "Any N nodes"),
        command.add_unsigned("--workers", worker_count_, 1, workers::kMaxGroupSize,
                             "Any N workers"),
        command.add_unsigned("--ranks", rank_count_, 1, workers::kMaxGroupSize,
                             "Ranks 0 to N-1 of one group")};
    selectors[0].set_repeatable();
    selectors[1].set_repeatable();
    for (std::size_t i = 0; i < selectors.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) selectors[i].add_exclusion(selectors[j]);
    }
    command.add_option("--group", "NAME", on_group, "The group of those ranks or workers");
    filter_.declare_tag_option(command);
    command.add_duration("--timeout", timeout_, "Maximum time to wait");
    command.set_footer(
        "With none of --hosts, --hostfile, --nodes, --workers and --ranks, it awaits the roster.");
    command.parse_client_options();
    if (group_ && !is_for_workers())
      throw std::invalid_argument("--group requires --ranks or --workers; give one of them");
  }

  int wait_and_report() {
    client::Subscription subscription(command_.socket, {.workers = is_for_workers()});
    wait_until_ready(subscription);
    if (!view_.synced) {
      if (!subscription.is_connected())
        throw CommandError(kExitNoAgent, subscription.get_failure_reason());
      throw std::runtime_error("the agent does not answer; check if it is stopped or overloaded");
    }
    if (lacks_roster_) {
      print_error("wait",
                  "the agent has no roster, so one node is enough; to wait for more, give --hosts "
                  "or --nodes");
    }
    const std::vector<std::string> mismatches =
        readiness_.is_ready() ? std::vector<std::string>() : fetch_mismatches();
    if (command_.json) {
      print_json(mismatches);
    } else if (readiness_.is_ready()) {
      command_.out.write_line(format_summary(), TextStyle::kSuccess);
    }
    if (readiness_.is_ready()) return kExitSuccess;
    command_.out.flush();
    print_timeout_causes(mismatches);
    return kExitFailure;
  }

 private:
  [[nodiscard]] bool is_for_workers() const { return rank_count_ || worker_count_; }

  // Returns when all expected members are alive, or after timeout_.
  void wait_until_ready(client::Subscription& subscription) {
    const Instant start = Instant::clock::now();
    const Instant deadline = start + timeout_;
    ProgressLine progress;
    bool stale = false;
    Instant next_count_time = start;  // limits recounting a large view to 20% of the time
    Instant next_progress_time = start + kProgressInterval;
    while (true) {
      const bool is_view_pending = subscription.is_connected() && !view_.synced;
      const Instant end = is_view_pending ? std::max(deadline, start + kViewTimeout) : deadline;
      const Instant wake_time =
          std::min({end, next_progress_time, stale && view_.synced ? next_count_time : kNever});
      for (auto event = subscription.next_event(wake_time); event;
           event = subscription.pop_buffered()) {
        view_.apply_event(std::move(*event));
        stale = true;
      }

      const Instant now = Instant::clock::now();
      const bool timed_out = now >= (view_.synced ? deadline : end);
      if (resolver_ && resolver_->collect_results(addresses_)) stale = true;
      if (view_.synced && stale && (timed_out || now >= next_count_time)) {
        readiness_ = compute_readiness();
        if (readiness_.is_ready()) return;
        stale = false;
        next_count_time = now + (Instant::clock::now() - now) * 5;
        if (!resolver_ && !host_set_.get_hosts().empty()) resolver_.emplace(get_unmatched_hosts());
      }
      if (timed_out) return;
      if (now < next_progress_time) continue;
      next_progress_time = now + kProgressInterval;
      progress.set_text((view_.synced ? to_printable(format_summary()) : "waiting for the agent") +
                        "; " + format_age(end - now) + " left");
    }
  }

  ReadinessStatus compute_readiness() {
    if (!host_set_.get_hosts().empty())
      return count_hosts(view_, filter_, host_set_.get_hosts(), addresses_);
    if (node_count_) return count_nodes(view_, filter_, *node_count_);
    if (worker_count_) return count_workers(view_, filter_, *worker_count_, group_);
    if (rank_count_) return count_ranks(view_, filter_, *rank_count_, group_);
    std::optional<ReadinessStatus> roster = count_roster(view_, filter_);
    if (roster) return std::move(*roster);
    // The scheduler may have passed the job's host list to this process, but not to the agent.
    if (const std::optional<job::Job> job = job::get_current_job();
        job && job->can_lack_host_list) {
      const auto hosts = job::read_job_hosts(*job);
      if (!hosts) {
        throw std::invalid_argument(std::format(
            "this node has no host list of job {}; wait in the job's script, or pass --hosts or "
            "--nodes",
            job->id));
      }
      host_set_.insert_list(*hosts);
      return count_hosts(view_, filter_, host_set_.get_hosts(), addresses_);
    }
    lacks_roster_ = true;
    return count_nodes(view_, filter_, 1);
  }

  // A host list may use another interface's name, such as `n1-ib`, instead of the node name.
  [[nodiscard]] std::vector<std::string> get_unmatched_hosts() const {
    const std::unordered_set unready_names(std::from_range,
                                           readiness_.unready_members | std::views::keys);
    std::vector<std::string> names;
    for (const hostlist::Host& host : host_set_.get_hosts()) {
      if (unready_names.contains(host.to_string())) names.push_back(host.name);
    }
    return names;
  }

  [[nodiscard]] std::string format_summary() const {
    std::string text = readiness_.is_ready() ? "" : std::to_string(readiness_.alive_count) + " of ";
    text += format_count(std::max(readiness_.expected_count, readiness_.alive_count),
                         rank_count_ ? "rank" : (worker_count_ ? "worker" : "node"));
    if (!readiness_.group.empty()) text += " of group " + quote_text(readiness_.group);
    return text + " alive";
  }

  [[nodiscard]] std::string compress_names(const std::vector<std::string>& names) const {
    if (!rank_count_) return hostlist::compress_hosts(names);
    const auto to_number = [](const std::string& name) { return std::uint64_t(std::stoul(name)); };
    return hostlist::compress_numbers({std::from_range, names | std::views::transform(to_number)});
  }

  [[nodiscard]] std::string format_unready_members() const {
    return compress_names({std::from_range, readiness_.unready_members | std::views::keys});
  }

  // Reports agents outside the roster whose key, cluster name or protocol version differs.
  [[nodiscard]] std::vector<std::string> fetch_mismatches() const {
    std::vector<std::string> texts;
    if (view_.isolated) texts.emplace_back(kIsolatedMessage);
    try {
      for (local::Problem& problem : command_.fetch_status(kViewTimeout).problems) {
        if (problem.kind.starts_with("other-")) texts.push_back(std::move(problem.text));
      }
    } catch (const client::Error& error) {
      texts.emplace_back(error.what());
    }
    return texts;
  }

  void print_timeout_causes(const std::vector<std::string>& mismatches) const {
    const std::string noun = rank_count_ ? "rank " : "";
    std::string summary = format_summary() + " after " + format_duration(timeout_);
    append_item(summary, format_unready_members(), "; still waiting for " + noun);
    print_error("wait", summary);

    std::vector<std::string> lines;
    for (const auto& [reason, names] : group_names_by_cause(readiness_.unready_members)) {
      lines.push_back(noun + compress_names(names) + ": " + reason);
      if (reason != to_name(State::kMissing)) continue;
      lines.back() += is_for_workers()
                          ? ": never registered; start it with 'rollcall run' or the library"
                          : ": never seen; check that its agent runs and that its port is open";
    }
    std::ranges::sort(lines, NaturalLess());
    lines.append_range(mismatches);
    for (const std::string& line : lines | std::views::take(kMaxCauseCount))
      print_error("wait", line);
    if (lines.size() <= kMaxCauseCount) return;
    print_error("wait",
                std::format("and {} more; --json lists them all", lines.size() - kMaxCauseCount));
  }

  void print_json(const std::vector<std::string>& mismatches) {
    JsonWriter json = command_.out.begin_json_line();
    json.write_field("ready", readiness_.is_ready())
        .write_field("wanted", readiness_.expected_count)
        .write_field("alive", readiness_.alive_count);
    if (rank_count_ || group_) json.write_field("group", readiness_.group);
    json.write_field("missing", format_unready_members())
        .write_object_field("reasons", readiness_.unready_members);
    json.write_array_field("problems", mismatches);
    command_.out.end_json_line();
  }

  Command& command_;
  hostlist::HostSet host_set_;
  std::optional<std::uint32_t> node_count_;
  std::optional<std::uint32_t> rank_count_;
  std::optional<std::uint32_t> worker_count_;
  std::optional<std::string> group_;
  MemberFilter filter_;
  Duration timeout_ = 60s;

  ClusterView view_;
  std::optional<BackgroundResolver> resolver_;
  ResolvedAddresses addresses_;
  ReadinessStatus readiness_;
  bool lacks_roster_ = false;
};

}  // namespace

int execute_wait(Command& command) { return Waiter(command).wait_and_report(); }

}  // namespace rollcall::cli
