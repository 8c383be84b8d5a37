#pragma once

#include "codec/agreement/state.h"
#include "membership/consensus/interfaces.h"

namespace rollcall::groups {

agreement::State make_initial_state(std::uint32_t generation);
// Deterministic, so every replica reaches the same state.
void apply_commands(agreement::State& state, const std::vector<agreement::Command>& commands);

// Lets the replicas of one simulated cluster share their states, by log position: 10,000 copies of
// 100,000 workers fit no machine. A snapshot then holds a position instead of the state.
using StatePool = std::map<agreement::LogPosition, std::shared_ptr<agreement::State>>;

// The log's state machine.
class ReplicatedState final : public consensus::StateMachine {
 public:
  explicit ReplicatedState(std::shared_ptr<StatePool> pool = nullptr) : pool_(std::move(pool)) {}

  // Valid until the log next applies an entry or a snapshot.
  [[nodiscard]] const agreement::State& get() const { return *state_; }
  // Rises with each change.
  [[nodiscard]] std::uint64_t get_version() const { return version_; }

  void apply_entry(agreement::LogPosition position, ByteView payload) override;
  bool restore_snapshot(const agreement::Snapshot& snapshot) override;
  [[nodiscard]] Bytes save_state() const override;
  [[nodiscard]] std::unique_ptr<StateMachine> create_empty() const override {
    return std::make_unique<ReplicatedState>();
  }

 private:
  std::shared_ptr<StatePool> pool_;
  std::shared_ptr<agreement::State> state_ = std::make_shared<agreement::State>();
  agreement::LogPosition pool_key_;  // zero for the initial state
  std::uint64_t version_ = 1;
};

}  // namespace rollcall::groups
