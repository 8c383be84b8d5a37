#include "tools/sim/agreement/client_process.h"

#include <format>

namespace rollcall::sim {
namespace {

using local::ErrorCode;
using namespace std::chrono_literals;

// How long after its lease `run --exclusive` may take to end a process tree.
constexpr Duration kKillTime = 45ms;

}  // namespace

void ClientProcess::connect_to_agent() {
  agent_ = environment_.context.nodes[host_];
  connections_.clear();
  if (!agent_.expired() && is_running()) on_connected();
}

void ClientProcess::kill_process() {
  environment_.context.end_process(host_, pid_, {workers::ExitStatus::Kind::kSignal, 9});
  record_end();
  for (const agent::ClientId client : auto(connections_)) close_connection(client);
}

agent::ClientId ClientProcess::send_request(const local::Request& request, Handler handler) {
  const agent::ClientId client = get_node().connect_client(
      [this, handler = std::move(handler)](const local::Response& response) {
        if (is_running()) handler(response);
      },
      pid_);
  connections_.insert(client);
  get_node().send_request(client, request);
  return client;
}

void ClientProcess::close_connection(agent::ClientId client) {
  if (connections_.erase(client) != 0 && !agent_.expired()) get_node().disconnect_client(client);
}

void ClientProcess::schedule_step(Duration max_delay, std::function<void()> step) {
  const Duration delay(environment_.random() % (max_delay.count() + 1));
  environment_.context.scheduler.schedule_after(delay,
                                                [this, agent = agent_, step = std::move(step)] {
                                                  if (!agent.expired() && is_running()) step();
                                                });
}

void ClientProcess::report_unexpected(const local::Response& response) const {
  const auto* error = std::get_if<local::Refused>(&response);
  environment_.context.checker.report_violation(
      host_, std::format("pid {} got an unexpected response: {}", pid_, error ? error->text : ""));
}

// Workers.

WorkerProcess::WorkerProcess(const Environment& environment, HostId host, std::optional<Rank> rank,
                             std::uint32_t group_size)
    : ClientProcess(environment, host),
      name_(std::format("{}/w{}", to_host_name(host), pid_)),
      record_(environment.history.get_worker(name_) = {host, get_now()}),
      rank_(rank),
      group_size_(group_size) {}

void WorkerProcess::record_end() {
  if (!is_running()) record_.ended_at = std::min(record_.ended_at, get_now());
}

void WorkerProcess::on_connected() {
  state_ = local::EpochState::kBlocked;
  request_ = 0;
  const local::RegisterWorker registration{.name = std::format("w{}", pid_),
                                           .instance = instance_,
                                           .group = rank_ ? std::string(kGroup) : "",
                                           .rank = rank_,
                                           .group_size = rank_ ? group_size_ : 0,
                                           .launch_timeout = 1s};
  registration_ = send_request(registration, [this, is_first = true](const auto& response) mutable {
    if (!std::exchange(is_first, false)) return;
    // It is refused if its node has a live holder of the rank.
    const auto* registered = std::get_if<local::Registered>(&response);
    if (registered != nullptr) instance_ = registered->member.instance;
    schedule_step(1ms, [this, is_refused = registered == nullptr] {
      is_refused ? kill_process() : (rank_ ? start_work() : offer_spare());
    });
  });
}

void WorkerProcess::offer_spare() {
  send_request(local::OfferSpare{instance_, std::string(kGroup)}, [this](const auto& response) {
    const auto* report = std::get_if<local::EpochReport>(&response);
    // It was given a rank and dropped before it learned so.
    if (report == nullptr) return schedule_step(1ms, [this] { kill_process(); });
    environment_.history.record_epoch(name_, *report);
    rank_ = Rank(report->members.at(report->own_index.value()).rank);
    schedule_step(1ms, [this] {
      get_node().send_request(registration_, local::UpdateWorker{.group = std::string(kGroup),
                                                                 .rank = rank_,
                                                                 .group_size = group_size_});
      start_work();
    });
  });
}

void WorkerProcess::start_work() {
  send_request(local::GetEpoch{.worker = instance_, .follow = true}, [this](const auto& response) {
    const auto* report = std::get_if<local::EpochReport>(&response);
    if (report == nullptr) return report_unexpected(response);
    environment_.history.record_epoch(name_, *report);
    state_ = report->state;
  });
  call_agree();
}

void WorkerProcess::call_agree() {
  close_connection(request_);
  std::mt19937_64& random = environment_.random;
  if (call_ == nullptr) {
    call_ = &environment_.history.start_call(name_, random());
    agree_ = {instance_, random() | 1, agreement::Operation::kSum, std::int64_t(call_->input)};
  }
  agree_.timeout = random() % 4 == 0 ? 50ms : -1ms;
  request_ = send_request(agree_, [this](const auto& response) {
    if (const auto* error = std::get_if<local::Refused>(&response))
      return handle_agree_error(*error);
    last_call_at_ = call_->started_at;
    environment_.history.record_outcome(*std::exchange(call_, nullptr),
                                        std::get<local::Agreed>(response));
    schedule_step(environment_.random() % 2 == 0 ? 2ms : 120ms, [this] { call_agree(); });
  });
}

void WorkerProcess::handle_agree_error(const local::Refused& error) {
  if (error.code == ErrorCode::kTimeout || error.code == ErrorCode::kNoQuorum) {
    // As a new `rollcall agree` would: the agent must keep the original input.
    agree_.call_id = environment_.random() | 1;
    agree_.value = std::int64_t(environment_.random());
    return schedule_step(50ms, [this] { call_agree(); });
  }
  call_->is_rejected = error.code == ErrorCode::kNotMember;
  call_ = nullptr;
  record_.last_round = 0;
  if (error.code != ErrorCode::kExcluded && error.code != ErrorCode::kNotMember)
    report_unexpected(error);
  schedule_step(error.code == ErrorCode::kExcluded ? 300ms : 600ms,
                [this, is_excluded = error.code == ErrorCode::kExcluded] {
                  if (!is_excluded) return call_agree();
                  ++record_.rejoin_count;
                  close_connection(request_);
                  request_ = send_request(local::Rejoin{instance_}, [this](const auto&) {
                    schedule_step(1ms, [this] { call_agree(); });
                  });
                });
}

std::string WorkerProcess::describe_lag(const local::EpochReport& epoch, Instant since) const {
  if (!rank_) return epoch.members.size() < group_size_ ? name_ + " is still a spare" : "";
  const auto holder =
      std::ranges::find(epoch.members, rank_->get_value(), &local::EpochMember::rank);
  if (holder == epoch.members.end()) return name_ + " is not admitted to its vacant rank";
  if (holder->name != name_) return "";
  if (record_.last_epoch != epoch.number || state_ != local::EpochState::kActive) {
    return name_ + " does not show the last epoch as active";
  }
  return last_call_at_ < since ? name_ + " completes no round" : "";
}

// Locks.

LockProcess::LockProcess(const Environment& environment, HostId host, const std::string& lock)
    : ClientProcess(environment, host),
      holder_(environment.history.add_holder(lock)),
      request_{.name = lock,
               .claim_id = environment.random() | 1,
               .owner = std::to_string(pid_),
               .covers_process_tree = environment.random() % 2 == 0},
      child_pid_(environment.context.hosts[host].start_process()) {}

void LockProcess::record_end() {
  const bool has_child = request_.covers_process_tree &&
                         !environment_.context.hosts[host_].find_exit_status(child_pid_);
  if (!is_running() && !has_child) holder_.valid_until = {};
}

void LockProcess::on_connected() {
  if (is_released_ || (holder_.token != 0 && get_now() >= holder_.valid_until))
    return release_lock();
  request_.token = holder_.token;
  send_request(request_, [this](const auto& response) {
    if (const auto* lease = std::get_if<local::Lease>(&response)) return handle_lease(*lease);
    if (std::get<local::Refused>(response).code != ErrorCode::kLeaseLost)
      report_unexpected(response);
    // It stays valid until it expires, as for a holder that has not read this response.
    schedule_step(800ms, [this] { release_lock(); });
  });
}

void LockProcess::handle_lease(const local::Lease& lease) {
  if (is_released_) return;
  if (holder_.token == 0 && environment_.random() % 4 != 0) {
    schedule_step(1s, [this] { environment_.random() % 2 == 0 ? release_lock() : kill_process(); });
  }
  // The host's clock may be slow by 0.05%.
  const Duration remaining =
      Duration(lease.expiry_ns) - get_node().get_local_time().time_since_epoch();
  const Duration margin = remaining / 2000 + (request_.covers_process_tree ? kKillTime : 0ms);
  environment_.history.record_lease(host_, holder_, lease.token, get_now() + remaining + margin);
}

void LockProcess::release_lock() {
  is_released_ = true;
  holder_.valid_until = {};
  send_request(local::ReleaseLock{request_.claim_id},
               [this](const auto&) { schedule_step(1ms, [this] { kill_process(); }); });
}

}  // namespace rollcall::sim
