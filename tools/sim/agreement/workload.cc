#include "tools/sim/agreement/workload.h"

namespace rollcall::sim {

void AgreementWorkload::start_worker(HostId host, std::optional<Rank> rank) {
  workers_.emplace_back(environment_, host, rank, get_group_size()).connect_to_agent();
}

void AgreementWorkload::start_ranks() {
  progress_since_ = context_.scheduler.get_now();
  std::vector<HostId> hosts = list_hosts(0, context_.nodes.size());
  std::erase_if(hosts, [&](HostId host) { return context_.find_live_node(host) == nullptr; });
  std::size_t started_count = 0;
  for (Rank rank; rank < get_group_size() && !hosts.empty(); ++rank) {
    const auto has_rank = [&](const WorkerProcess& worker) {
      return worker.is_running() && worker.get_rank() == rank;
    };
    if (std::ranges::any_of(workers_, has_rank)) continue;
    start_worker(hosts[started_count++ % hosts.size()], rank);
  }
}

void AgreementWorkload::run_operation(HostId host, std::uint32_t parameter) {
  switch (parameter % 8) {
    case 0:
    case 1: return start_worker(host, Rank(random_() % get_group_size()));
    case 2: return start_worker(host, std::nullopt);
    case 3:
    case 4:
      return lock_holders_.emplace_back(environment_, host, random_() % 2 == 0 ? "a" : "b")
          .connect_to_agent();
    default: break;
  }
  const auto kill_first = [&](auto& processes) {
    for (ClientProcess& process : processes) {
      if (process.get_host() == host && process.is_running()) return process.kill_process();
    }
  };
  parameter % 8 == 5 ? kill_first(lock_holders_) : kill_first(workers_);
}

void AgreementWorkload::on_agent_started(HostId host) {
  monitor_.on_agent_started(host);
  const auto reconnect_all = [&](auto& processes) {
    for (ClientProcess& process : processes) {
      if (process.get_host() == host) process.connect_to_agent();
    }
  };
  reconnect_all(workers_);
  reconnect_all(lock_holders_);
}

// A loss of power ends the processes after the agent.
void AgreementWorkload::on_agent_ended(HostId host) {
  monitor_.on_agent_ended(host);
  context_.scheduler.schedule_after({}, [this] { record_ends(); });
}

void AgreementWorkload::record_ends() {
  for (WorkerProcess& worker : workers_) worker.record_end();
  for (LockProcess& holder : lock_holders_) holder.record_end();
}

std::string AgreementWorkload::describe_incorrect_view() const {
  const local::EpochReport* epoch = history_.get_last_epoch();
  if (epoch == nullptr) return "there is no epoch";
  std::size_t running_member_count = 0;
  for (const WorkerProcess& worker : workers_) {
    if (!worker.is_running()) continue;
    if (std::string lag = worker.describe_lag(*epoch, progress_since_); !lag.empty()) return lag;
    running_member_count +=
        std::ranges::count(epoch->members, worker.get_name(), &local::EpochMember::name);
  }
  if (running_member_count != epoch->members.size()) return "the last epoch has an ended worker";
  for (const LockProcess& waiter : lock_holders_) {
    const auto holds_same_lock = [&](const LockProcess& other) {
      return other.is_running() && other.get_holder().lock == waiter.get_holder().lock &&
             other.get_holder().valid_until > context_.scheduler.get_now();
    };
    if (waiter.is_running() && std::ranges::none_of(lock_holders_, holds_same_lock)) {
      return "lock " + waiter.get_holder().lock + " has a waiter and no holder";
    }
  }
  return {};
}

}  // namespace rollcall::sim
