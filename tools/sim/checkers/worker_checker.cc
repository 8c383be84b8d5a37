#include <algorithm>
#include <format>
#include <map>

#include "tools/sim/node.h"

namespace rollcall::sim {
namespace {

using local::EventType;
using workers::ExitStatus;

// Few, so that names are often reused.
constexpr std::uint32_t kNamesPerHost = 3;

// Starts and ends worker processes. A worker is `exited` only with its process's exit status, and
// otherwise fails only with its node or agent. Each event is reported once.
class WorkerChecker final : public ServiceChecker {
 public:
  explicit WorkerChecker(SimulationContext& context) : context_(context) {}

  void run_operation(HostId host, std::uint32_t parameter) override {
    const std::string name = std::format("w{}", parameter % kNamesPerHost);
    Node* node = context_.nodes[host].get();
    const auto found = workers_[host].find(name);
    if (found != workers_[host].end() && is_running({host, found->second.pid})) {
      context_.end_process(host, found->second.pid,
                           {ExitStatus::Kind::kExit, std::uint8_t(parameter / kNamesPerHost % 4)});
      if (node) node->disconnect_client(found->second.client);
    } else if (node) {
      Worker& worker = workers_[host][name];
      worker = {
          .pid = context_.hosts[host].start_process(),
          .highest_earlier_instance = std::max(worker.highest_earlier_instance, worker.instance)};
      register_worker(host, name);
    }
  }

  // The library registers again when it reconnects.
  void on_agent_started(HostId host) override {
    views_.try_emplace(host);
    for (const auto& [name, worker] : workers_[host]) {
      if (is_running({host, worker.pid})) register_worker(host, name);
    }
  }
  void on_agent_ended(HostId host) override { views_.erase(host); }

  void check_event(HostId observer, const local::Event& event) override {
    if (!event.member) return;
    const local::Member& member = *event.member;
    const bool is_worker = member.kind == local::Kind::kWorker;
    const MemberId id{parse_host_name(is_worker ? member.node : member.name), member.pid};
    View& view = views_[observer];
    if (event.type == EventType::kDropped) return void(view.erase(id));
    if (const char* violation = is_worker ? find_violation(view, id, event) : nullptr) {
      context_.checker.report_violation(
          observer, std::format("{} {} {}: {}", member.name, to_name(event.type),
                                to_name(member.status.reason), violation));
    }
    ViewEntry& entry = view[id];
    if (entry.status.state == State::kAlive) entry.alive_until = context_.scheduler.get_now();
    entry.status = member.status;
  }

  [[nodiscard]] std::string describe_incorrect_view() const override {
    for (const auto& [observer, view] : views_) {
      if (!context_.find_live_node(observer)) continue;
      const auto describe_entry = [&](MemberId id) {
        return std::format("n{} still shows pid {} of n{} {}", observer, id.second, id.first,
                           to_name(get_status(view, id).state));
      };
      for (const auto& [id, entry] : view) {
        if (id.second == 0 || !entry.status.is_live()) continue;
        if (!is_running(id) || !context_.find_live_node(id.first)) return describe_entry(id);
      }
      for (const auto& [host, host_workers] : workers_) {
        if (!context_.find_live_node(host)) continue;
        for (const auto& [name, worker] : host_workers) {
          const MemberId id{host, worker.pid};
          // docs/guarantees.md lists this case, which needs a clock that was set back.
          if (!is_running(id) && worker.instance < worker.highest_earlier_instance) continue;
          const Status expected = is_running(id) ? Status{} : get_status(views_.at(host), id);
          if (expected.state != State::kMissing && get_status(view, id) != expected)
            return describe_entry(id);
        }
      }
    }
    return {};
  }

 private:
  using MemberId = std::pair<HostId, std::uint32_t>;  // the pid is 0 for a node
  struct Worker {
    std::uint32_t pid = 0;
    std::uint64_t instance = 0;
    std::uint64_t highest_earlier_instance = 0;  // of its name
    agent::ClientId client = 0;
  };
  struct ViewEntry {
    Status status{State::kMissing};
    Instant alive_until = kDistantPast;
  };
  using View = std::map<MemberId, ViewEntry>;

  static Status get_status(const View& view, MemberId id) {
    return view.contains(id) ? view.at(id).status : Status{State::kMissing};
  }
  [[nodiscard]] bool is_running(MemberId id) const {
    return !context_.hosts.at(id.first).find_exit_status(id.second);
  }

  void register_worker(HostId host, const std::string& name) {
    Worker& worker = workers_[host][name];
    const auto store_instance = [&worker](const local::Response& response) {
      const auto* registered = std::get_if<local::Registered>(&response);
      if (registered && registered->member.pid == worker.pid)
        worker.instance = registered->member.instance;
    };
    Node& node = *context_.nodes[host];
    worker.client = node.connect_client(store_instance, worker.pid);
    node.send_request(worker.client,
                      local::RegisterWorker{.name = name, .instance = worker.instance});
  }

  const char* find_violation(View& view, MemberId id, const local::Event& event) const {
    const auto [previous, alive_until] = view[id];
    const Status status = event.member->status;
    const bool is_new = previous.state == State::kMissing;
    if (event.type == EventType::kJoined) return is_new ? nullptr : "duplicate join event";
    if (previous.reason == Reason::kExited && status != previous) return "change after its exit";
    if (event.type == EventType::kRecovered)
      return previous.state == State::kFailed ? nullptr : "recovery without a preceding failure";
    const bool is_verdict = event.type == EventType::kFailed || event.type == EventType::kLeft;
    // A worker that failed with its node may still turn out to have left.
    if (is_verdict ? previous.state == status.state || status.is_live()
                   : is_new || previous.is_live() != status.is_live())
      return "duplicate event, or state change without an event";

    const auto exit_status = context_.hosts.at(id.first).find_exit_status(id.second);
    if (exit_status) {
      const auto exit_code = event.member->exit_code;
      return exit_code && exit_code != exit_status->get_exit_code() ? "wrong exit code" : nullptr;
    }
    if (status.reason == Reason::kExited) return "its process is running";
    if (!is_verdict) return nullptr;
    const Reason node_reason = get_status(view, {id.first, 0}).reason;
    // The tolerance exceeds the drift of the observer's clock.
    const Duration stall_after = Duration(context_.timers.stall_after) * 999 / 1000;
    const bool has_timed_out = previous.state != State::kAlive &&
                               alive_until <= context_.scheduler.get_now() - stall_after;
    const bool is_justified = status.reason == Reason::kNodeFailed
                                  ? node_reason == Reason::kUnreachable
                                  : node_reason == Reason::kStalled || has_timed_out;
    return is_justified ? nullptr : "false death";
  }

  SimulationContext& context_;
  std::map<HostId, std::map<std::string, Worker>> workers_;  // the latest of each name
  std::map<HostId, View> views_;
};

}  // namespace

std::unique_ptr<ServiceChecker> make_worker_checker(SimulationContext& context) {
  return std::make_unique<WorkerChecker>(context);
}

}  // namespace rollcall::sim
