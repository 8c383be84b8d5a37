#include "membership/client/c/group_binding.h"

#include <utility>

namespace rollcall::client {

using local::EpochState;
using local::ErrorCode;

GroupBinding::GroupBinding(Session& session, const table::Table& table, RankHandler on_rank)
    : session_(session), on_rank_(std::move(on_rank)), counter_(session, table) {
  replace_state({}, {});
}

void GroupBinding::replace_state(Worker worker, std::string group) {
  const std::uint64_t instance = worker.instance;
  const std::string observed = worker.group.empty() ? group : "";
  state_.reset(new State{std::move(worker), std::move(group), {session_, instance, observed}});
  counter_.reset();
  is_unopened_ = !state_->group.empty();
}

void GroupBinding::offer_spare(State& state) {
  state.spare =
      std::make_shared<Spare>(session_, local::OfferSpare{state.worker.instance, state.group});
}

void GroupBinding::bind_worker(Worker worker) {
  const std::lock_guard lock(mutex_);
  // An observer stays one while its worker has no group.
  std::string group =
      worker.group.empty() && state_->worker.group.empty() ? state_->group : worker.group;
  replace_state(std::move(worker), std::move(group));
  if (state_->worker.is_spare) offer_spare(*state_);
}

void GroupBinding::observe_group(const std::string& group) {
  // The stream of the epoch number has no caller to report a bad name to.
  session_.execute_request(local::OpenGroup{group});
  const std::lock_guard lock(mutex_);
  if (!state_->worker.group.empty()) {
    throw Error({ErrorCode::kWrongState,
                 "this client's worker is in a group; open another client to observe one"});
  }
  replace_state(state_->worker, group);
}

std::string GroupBinding::get_worker_name() {
  const std::lock_guard lock(mutex_);
  return state_->worker.name;
}

std::string GroupBinding::get_group_name() {
  const std::lock_guard lock(mutex_);
  return state_->group;
}

std::shared_ptr<GroupBinding::State> GroupBinding::get_open_state() {
  const std::lock_guard lock(mutex_);
  is_unopened_ = false;
  if (!state_->group.empty()) counter_.open_group(state_->group);
  return state_;
}

std::shared_ptr<Spare> GroupBinding::get_spare(const State& state) {
  const std::lock_guard lock(mutex_);
  return state.spare;
}

std::shared_ptr<GroupBinding::State> GroupBinding::wait_for_rank(Instant deadline) {
  std::shared_ptr<State> state = get_open_state();
  const std::shared_ptr<Spare> spare = get_spare(*state);
  if (!spare) return state;
  const std::optional<Epoch> epoch = spare->wait_for_rank(deadline);
  if (!epoch) {
    throw Error(
        {ErrorCode::kTimeout, "timed out waiting for a vacant rank; this is still a spare"});
  }
  const std::lock_guard lock(mutex_);
  state->spare.reset();
  if (state == state_) on_rank_(*epoch);
  return state;
}

void GroupBinding::record_epoch(const State& state, const Epoch& epoch) {
  const std::lock_guard lock(mutex_);
  if (&state == state_.get()) counter_.raise_number(epoch.number);
}

Epoch GroupBinding::wait_for_epoch(std::uint64_t after, Instant deadline) {
  const std::shared_ptr<State> state = wait_for_rank(deadline);
  while (true) {
    Epoch epoch = state->client.wait_for_epoch(after, deadline);
    record_epoch(*state, epoch);
    if (epoch.state == EpochState::kExcluded) {
      throw Error({ErrorCode::kExcluded, "the worker was excluded from group '" + epoch.group +
                                             "'; call rollcall_rejoin, or exit"});
    }
    if (epoch.own_index || state->worker.group.empty()) return epoch;
    if (epoch.state != EpochState::kBlocked) {
      throw Error(
          {ErrorCode::kNotMember, "another worker holds this rank of group '" + epoch.group +
                                      "'; this one is admitted when the rank falls vacant"});
    }
    after = epoch.number;  // the admission waits for a quorum
  }
}

AgreeResult GroupBinding::agree(agreement::Operation operation, std::int64_t value,
                                Instant deadline) {
  const std::shared_ptr<State> state = wait_for_rank(deadline);
  AgreeResult result = state->client.agree(operation, value, deadline);
  record_epoch(*state, result.epoch);
  return result;
}

void GroupBinding::rejoin(Instant deadline) {
  const std::shared_ptr<State> state = get_open_state();
  if (!get_spare(*state)) return record_epoch(*state, state->client.rejoin(deadline));
  // A spare that was excluded before it learned of its rank is a spare again.
  try {
    state->client.rejoin(deadline);
  } catch (const Error& error) {
    if (error.get_code() != ErrorCode::kNotMember) throw;
  }
  const std::lock_guard lock(mutex_);
  offer_spare(*state);
}

void GroupBinding::set_min_size(std::uint32_t min_size) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<State> state = state_;
  lock.unlock();
  if (state->worker.group.empty()) {
    throw Error(
        {ErrorCode::kNotMember, "this client has no worker in a group; register one first"});
  }
  state->client.set_min_size(min_size);
}

}  // namespace rollcall::client
