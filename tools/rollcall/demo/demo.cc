#include <poll.h>

#include <algorithm>
#include <deque>
#include <format>

#include "codec/text/duration.h"
#include "membership/client/core/subscription.h"
#include "tools/rollcall/demo/sandbox.h"
#include "tools/rollcall/output/json_format.h"
#include "tools/rollcall/output/text_format.h"
#include "tools/rollcall/subcommands/command.h"
#include "tools/rollcall/view/cluster_view.h"

namespace rollcall::cli {
namespace {

using local::EventType;

constexpr Duration kStepTimeout = std::chrono::seconds(20);
constexpr std::uint32_t kRankCount = 3;
// For conditions that no event announces.
constexpr std::chrono::milliseconds kPollInterval{20};

std::string format_epoch(const local::EpochReport& epoch) {
  std::string members;
  for (const auto& member : epoch.members) {
    append_item(members, std::format("{}={}", member.rank, member.name), " ");
  }
  return std::format("epoch {}  {}", epoch.number, members);
}

// An agent process, with its event subscription and the resulting view.
struct DemoNode {
  void read_epochs() {
    while (auto response = epoch_stream->receive_response(client::kNoWait)) {
      epoch = std::get<local::EpochReport>(std::move(*response));
      epoch_time = Instant::clock::now();
    }
  }

  std::string name;
  pid_t pid;
  client::Subscription subscription;
  ClusterView view;
  std::optional<client::Connection> epoch_stream;  // during the scene that follows epochs
  local::EpochReport epoch;
  Instant epoch_time;
  bool expects_events = true;  // false while it is stopped, and after it exits
};

class Demo {
 public:
  Demo(Output& out, bool json, std::uint32_t node_count)
      : out_(out), json_(json), node_count_(node_count) {}

  void run_steps() {
    start_cluster();

    const std::string worker = "n2/reco";
    const std::vector<std::string> arguments{
        "run", "--socket", sandbox_.get_path("n2"), "--name", "reco", "--", "sleep", "600"};
    run_step("Starting a worker on n2: rollcall run --name reco -- sleep 600", EventType::kJoined,
             worker, [&] { sandbox_.spawn_process(arguments); });
    run_step("Killing that worker (SIGKILL)", EventType::kFailed, worker,
             [&] { kill_worker(worker); });
    run_epoch_scene();

    DemoNode& paused_node = nodes_[nodes_.size() - 2];
    signal_agent("Freezing the agent {} (SIGSTOP)", paused_node, SIGSTOP, EventType::kSuspect);
    run_step("Resuming it (SIGCONT)", EventType::kCleared, paused_node.name,
             [&] { ::kill(paused_node.pid, SIGCONT); });
    paused_node.expects_events = true;
    wait_for_convergence();
    signal_agent("Killing the agent {} (SIGKILL)", nodes_.back(), SIGKILL, EventType::kFailed);
    signal_agent("Shutting down the agent {} (SIGTERM)", paused_node, SIGTERM, EventType::kLeft);

    if (json_) return;
    const std::string counts = format_state_counts(nodes_.front().view.node_counts);
    out_.write_line("Nodes in the view of n1: " + counts + '.');
    out_.write_line(
        "Next: 'rollcall agent --join HOSTS' on each of your hosts, and 'rollcall top'.");
  }

 private:
  using Listener = std::function<void(const DemoNode&, const local::Event&)>;

  void kill_worker(const std::string& name) {
    const auto pid = pid_t(nodes_.front().view.workers.at(name).pid);
    if (pid <= 0) throw std::runtime_error("the worker has no process id");
    ::kill(pid, SIGKILL);
  }

  // Starts kRankCount ranks and a spare, each on its own node, and waits for their first epoch.
  void start_group() {
    for (std::uint32_t rank = 0; rank <= kRankCount; ++rank) {
      const bool is_spare = rank == kRankCount;
      sandbox_.spawn_process({"run", "--socket=" + sandbox_.get_path(nodes_[rank].name),
                              is_spare ? "--name=spare" : "--name=solver", "--group=solver",
                              is_spare ? "--spare" : std::format("--rank={}", rank),
                              std::format("--size={}", kRankCount), "--", "sleep", "600"});
    }
    for (DemoNode& node : nodes_) {
      node.epoch_stream = client::Connection::connect_to_agent(sandbox_.get_path(node.name));
      node.epoch_stream->send_request(local::GetEpoch{.group = "solver", .follow = true});
    }
    auto agent = client::Connection::connect_to_agent(sandbox_.get_path("n1"));
    wait_until("the first epoch and the spare", [&] {
      const auto status = agent.send_and_receive<local::StatusReport>(local::GetStatus{}).agreement;
      return !status.groups.empty() && status.groups[0].spare_count == 1 &&
             nodes_.front().view.worker_counts[std::size_t(State::kAlive)] > kRankCount &&
             std::ranges::all_of(nodes_, [](const DemoNode& node) {
               return node.epoch.member_count == kRankCount;
             });
    });
  }

  void run_epoch_scene() {
    print_heading(
        std::format("Starting {} ranks and a spare: rollcall run --group solver ...", kRankCount));
    start_group();
    if (!json_) out_.write_text("  all nodes have ").write_line(format_epoch(nodes_.front().epoch));
    if (!json_) out_.end_line();

    print_heading("Killing rank 1 (SIGKILL); the survivors agree on who replaces it");
    const std::string victim = "n2/solver";
    const std::uint64_t previous_number = nodes_.front().epoch.number;
    const Instant start = Instant::clock::now();
    kill_worker(victim);
    wait_until("the next epoch", [&] {
      return !nodes_.front().view.workers.at(victim).status.is_live() &&
             std::ranges::all_of(
                 nodes_, [&](const DemoNode& node) { return node.epoch.number > previous_number; });
    });
    for (DemoNode& node : nodes_) {
      node.epoch_stream.reset();
      const Duration delay = node.epoch_time - start;
      if (json_) {
        JsonWriter json =
            begin_json_report(node.name, delay, "epoch", nodes_.front().view.workers.at(victim));
        json.write_field("epoch", node.epoch.number);
        out_.end_json_line();
      } else {
        begin_text_report(node.name, delay)
            .write_line(format_epoch(node.epoch), TextStyle::kSuccess);
      }
    }
    if (!json_) out_.end_line();
  }

  void signal_agent(std::format_string<std::string&> title, DemoNode& node, int signal,
                    EventType type) {
    node.expects_events = false;
    run_step(std::format(title, node.name), type, node.name, [&] { ::kill(node.pid, signal); });
  }

  void start_cluster() {
    print_heading("Starting " + format_count(node_count_, "agent") + " on loopback");
    const Instant start = Instant::clock::now();
    add_node({});
    wait_until("the first agent", [this] { return nodes_.front().view.synced; });
    const std::string seed = nodes_.front().view.nodes.at("n1").address;
    while (nodes_.size() < node_count_) add_node({"--join", seed});
    wait_for_convergence();
    if (json_) return;
    out_.write_text("  all views converged after ");
    out_.write_line(format_rounded_duration(Instant::clock::now() - start), TextStyle::kBold);
    out_.end_line();
  }

  void add_node(const std::vector<std::string>& extra_arguments) {
    const std::string name = 'n' + std::to_string(nodes_.size() + 1);
    const std::string socket = sandbox_.get_path(name);
    std::vector<std::string> arguments{"agent", "--name=" + name, "--socket=" + socket};
    arguments.append_range(std::array{"--cluster=demo", "--bind=127.0.0.1:0", "--psm2=off"});
    arguments.push_back("--key-file=" + sandbox_.get_path("key"));
    arguments.push_back(std::format("--expect-nodes={}", node_count_));
    arguments.append_range(extra_arguments);
    nodes_.push_back({name, sandbox_.spawn_process(arguments), client::Subscription(socket)});
  }

  void wait_for_convergence() {
    const auto has_converged = [this](const DemoNode& node) {
      return node.view.synced && node.view.node_counts[std::size_t(State::kAlive)] == node_count_;
    };
    wait_until("the views to converge", [&] { return std::ranges::all_of(nodes_, has_converged); });
  }

  // Runs `action`, and prints each running node's latency to the expected event.
  void run_step(const std::string& title, EventType type, const std::string& member,
                const std::function<void()>& action) {
    print_heading(title);
    struct Report {
      std::string node;
      Duration delay;
      local::Event event;
    };
    std::vector<Report> reports;
    const auto expected_report_count =
        std::size_t(std::ranges::count(nodes_, true, &DemoNode::expects_events));
    const Instant start = Instant::clock::now();
    action();
    const auto on_event = [&](const DemoNode& node, const local::Event& event) {
      if (node.expects_events && event.type == type && get_event_subject(event) == member &&
          !std::ranges::contains(reports, node.name, &Report::node)) {
        reports.push_back({node.name, Instant::clock::now() - start, event});
      }
    };
    const auto has_all_reports = [&] { return reports.size() == expected_report_count; };
    wait_until(std::format("{} {}", to_name(type), member), has_all_reports, on_event);
    for (const Report& report : reports) print_report(report.node, report.delay, report.event);
    if (!json_) out_.end_line();
  }

  void print_heading(const std::string& title) {
    if (!json_) out_.write_line(title, TextStyle::kBold);
    out_.flush();
  }

  JsonWriter begin_json_report(const std::string& node, Duration delay, std::string_view event_name,
                               const local::Member& member) {
    JsonWriter json = out_.begin_json_line();
    json.write_field("observer", node).write_field("after_ms", to_milliseconds(delay));
    write_member_fields(json.write_field("event", event_name), member);
    return json;
  }

  Output& begin_text_report(const std::string& node, Duration delay) {
    out_.write_text("  " + node + " knows after ");
    out_.write_text(std::format("{:>6}", format_rounded_duration(delay)), TextStyle::kBold);
    return out_.write_text(":  ");
  }

  void print_report(const std::string& node, Duration delay, const local::Event& event) {
    if (json_) {
      begin_json_report(node, delay, to_name(event.type), *event.member);
      return out_.end_json_line();
    }
    begin_text_report(node, delay).write_text(to_name(event.type), get_style(event));
    out_.write_line(" " + format_event_details(event));
  }

  void wait_until(const std::string& description, const std::function<bool()>& predicate,
                  const Listener& listener = {}) {
    std::vector<pollfd> poll_fds{{.fd = sandbox_.get_signal_fd(), .events = POLLIN}};
    for (const DemoNode& node : nodes_) {
      poll_fds.push_back({.fd = node.subscription.get_descriptor(), .events = POLLIN});
      poll_fds.push_back(
          {.fd = node.epoch_stream ? node.epoch_stream->get_descriptor() : -1, .events = POLLIN});
    }
    const Instant deadline = client::make_deadline(kStepTimeout);
    while (!predicate()) {
      if (Instant::clock::now() >= deadline) {
        throw std::runtime_error(
            std::format("timed out waiting for {}; last line of the agents' log: {}", description,
                        sandbox_.read_last_log_line()));
      }
      ::poll(poll_fds.data(), poll_fds.size(), int(kPollInterval.count()));
      if (poll_fds.front().revents != 0) throw std::runtime_error("interrupted");
      for (std::size_t i = 0; i < nodes_.size(); ++i) {
        if (poll_fds[2 * i + 2].revents != 0) nodes_[i].read_epochs();
        if (poll_fds[2 * i + 1].revents == 0) continue;
        while (auto event = nodes_[i].subscription.next_event(client::kNoWait)) {
          if (listener) listener(nodes_[i], *event);
          nodes_[i].view.apply_event(std::move(*event));
        }
      }
    }
  }

  Output& out_;
  bool json_;
  std::uint32_t node_count_;
  DemoSandbox sandbox_;
  std::deque<DemoNode> nodes_;
};

}  // namespace

int execute_demo(Command& command) {
  std::optional<std::uint32_t> node_count = 5;
  command.add_unsigned("--nodes", node_count, 4, 64, "Number of agents to start");
  command.add_json_flag(command.json);
  command.add_string("--socket", "PATH", command.socket, "Ignored");
  command.set_footer("It uses its own sockets and key, and does not affect running agents.");
  command.parse_options();
  Demo(command.out, command.json, *node_count).run_steps();
  return kExitSuccess;
}

}  // namespace rollcall::cli
