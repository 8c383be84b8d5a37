#include "membership/services/groups/state/replicated_state.h"

#include "codec/agreement/limits.h"
#include "codec/serialization/serialization.h"
#include "membership/services/groups/state/group_transitions.h"
#include "membership/services/groups/state/lock_transitions.h"

namespace rollcall::groups {
namespace {

using namespace agreement;

struct CommandVisitor {
  State& state;
  GroupTransitions groups{state};
  const NodeCommands* origin = nullptr;

  void operator()(const NodeCommands& batch) {
    origin = &batch;
    for (const NodeCommand& command : batch.commands) std::visit(*this, command);
  }
  void operator()(const CreateGroup& command) { groups.create_group(command.group); }
  void operator()(const JoinGroup& command) { groups.join_group(*origin, command); }
  void operator()(const ExcludeWorker& command) {
    groups.exclude_worker({origin->node, command.instance});
  }
  void operator()(const RemoveWorker& command) {
    groups.remove_worker({origin->node, command.instance});
  }
  void operator()(const AddClaim& command) { add_claim(state, origin->node, command); }
  void operator()(const RemoveClaim& command) {
    remove_claim(state, {origin->node, command.claim_id}, command.is_confirmed);
  }

  void operator()(const FormGroup& command) { groups.form_group(command.group); }
  void operator()(const ExcludeNodes& command) {
    for (const NodeId node : command.nodes) groups.exclude_node(node);
  }
  void operator()(const OpenRound& command) { groups.open_round(command.group); }
  void operator()(const DecideRound& command) { groups.decide_round(command); }
  void operator()(const RevokeClaims& command) {
    for (const NodeId node : command.nodes) revoke_claims(state, node);
  }
  void operator()(const ExpireLeases& command) { expire_leases(state, command.tokens); }
  void operator()(const EnableLocks& /*command*/) { enable_locks(state); }
};

}  // namespace

State make_initial_state(std::uint32_t generation) {
  const std::uint64_t base = std::uint64_t{generation} << kCounterBits;
  return {.epoch_floor = base, .last_token = base, .are_locks_enabled = generation == 0};
}

void apply_commands(State& state, const std::vector<Command>& commands) {
  CommandVisitor visitor{state};
  for (const Command& command : commands) std::visit(visitor, command);
  visitor.groups.install_epochs();
}

void ReplicatedState::apply_entry(LogPosition position, ByteView payload) {
  ++version_;
  if (pool_) {
    pool_key_ = position;
    const auto [shared, is_first] = pool_->try_emplace(position);
    if (is_first) shared->second = std::make_shared<State>(*state_);
    state_ = shared->second;
    if (!is_first) return;
  }
  // Every replica skips a malformed entry alike.
  if (const auto commands = decode_commands(payload)) apply_commands(*state_, *commands);
}

bool ReplicatedState::restore_snapshot(const Snapshot& snapshot) {
  if (snapshot.state.empty()) {
    pool_key_ = {};
    state_ = std::make_shared<State>(make_initial_state(snapshot.configuration.generation));
  } else if (pool_) {
    pool_key_ = serialization::deserialize_value<LogPosition>(snapshot.state).value();
    state_ = pool_->at(pool_key_);
  } else if (std::optional<State> state = decode_state(snapshot.state)) {
    state_ = std::make_shared<State>(std::move(*state));
  } else {
    return false;
  }
  ++version_;
  return true;
}

Bytes ReplicatedState::save_state() const {
  if (!pool_) return encode_state(*state_);
  return pool_key_ == LogPosition{} ? Bytes{} : serialization::serialize_value(pool_key_);
}

}  // namespace rollcall::groups
