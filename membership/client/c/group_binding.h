#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "membership/client/agreement/epoch_stream.h"
#include "membership/client/agreement/group_client.h"
#include "membership/client/c/epoch_counter.h"

namespace rollcall::client {

// The group that a rollcall_client's epoch calls refer to. Thread-safe; throws Error.
class GroupBinding {
 public:
  struct Worker {
    std::uint64_t instance = 0;  // zero for none
    std::string name;            // without the node
    std::string group;
    bool is_spare = false;
  };
  // Called with the epoch that gives a spare its rank.
  using RankHandler = std::function<void(const Epoch&)>;

  GroupBinding(Session& session, const table::Table& table, RankHandler on_rank);

  void bind_worker(Worker worker);
  void observe_group(const std::string& group);
  [[nodiscard]] std::string get_worker_name();
  // The worker's, or the observed one. Empty if there is neither.
  [[nodiscard]] std::string get_group_name();

  [[nodiscard]] std::uint64_t read_epoch_number() const noexcept { return counter_.read_number(); }
  // True at most once for each group, and only if no call has opened it.
  bool test_and_clear_unopened() noexcept { return is_unopened_ && is_unopened_.exchange(false); }
  void open_group() { get_open_state(); }

  // A worker in a group gets an epoch in which it is a member, or else an error.
  Epoch wait_for_epoch(std::uint64_t after, Instant deadline);
  AgreeResult agree(agreement::Operation operation, std::int64_t value, Instant deadline);
  void rejoin(Instant deadline);
  void set_min_size(std::uint32_t min_size);

 private:
  // A call in progress keeps the state that it started with.
  struct State {
    Worker worker;
    std::string group;  // the worker's, or the observed one
    GroupClient client;
    std::shared_ptr<Spare> spare;  // until it has a rank; guarded by mutex_
  };

  void replace_state(Worker worker, std::string group);
  void offer_spare(State& state);
  std::shared_ptr<State> get_open_state();
  std::shared_ptr<Spare> get_spare(const State& state);
  std::shared_ptr<State> wait_for_rank(Instant deadline);
  void record_epoch(const State& state, const Epoch& epoch);

  Session& session_;
  RankHandler on_rank_;
  std::mutex mutex_;
  std::shared_ptr<State> state_;
  std::atomic<bool> is_unopened_ = false;
  EpochCounter counter_;
};

}  // namespace rollcall::client
