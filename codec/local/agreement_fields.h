#pragma once

#include "codec/capnp/field_mapping.h"
#include "codec/local/agreement.h"
#include "codec/local/local.capnp.h"

// The fields of the structs in codec/local/agreement.h, for wire.cc.
namespace rollcall::local::schema {

void map_fields(mapping::Wire<EpochMember> auto wire, auto& value) {
  MAP_FIELD(Name, value.name);
  MAP_FIELD(Node, value.node);
  MAP_FIELD(Address, value.address);
  MAP_FIELD(Instance, value.instance);
  MAP_FIELD(Rank, value.rank);
  MAP_FIELD(SinceEpoch, value.since_epoch);
}

void map_fields(mapping::Wire<EpochReport> auto wire, auto& value) {
  MAP_FIELD(Group, value.group);
  MAP_FIELD(Number, value.number);
  MAP_FIELD(State, value.state, kEpochStateNames.size(), local::EpochState::kBlocked);
  MAP_FIELD(GroupSize, value.group_size);
  MAP_OPTIONAL(OwnIndex, value.own_index);
  MAP_FIELD(MemberCount, value.member_count);
  MAP_FIELD(Members, value.members);
}

void map_fields(mapping::Wire<GetEpoch> auto wire, auto& value) {
  MAP_FIELD(Group, value.group);
  MAP_FIELD(Worker, value.worker);
  MAP_FIELD(After, value.after);
  MAP_FIELD(CachedEpoch, value.cached_epoch);
  MAP_FIELD(Follow, value.follow);
  MAP_FIELD(TimeoutMs, value.timeout);
}

void map_fields(mapping::Wire<SetMinSize> auto wire, auto& value) {
  MAP_FIELD(Worker, value.worker);
  MAP_FIELD(MinSize, value.min_size);
}

void map_fields(mapping::Wire<OfferSpare> auto wire, auto& value) {
  MAP_FIELD(Worker, value.worker);
  MAP_FIELD(Group, value.group);
  MAP_FIELD(MinSize, value.min_size);
}

void map_fields(mapping::Wire<Rejoin> auto wire, auto& value) {
  MAP_FIELD(Worker, value.worker);
  MAP_FIELD(TimeoutMs, value.timeout);
}

void map_fields(mapping::Wire<Agree> auto wire, auto& value) {
  MAP_FIELD(Worker, value.worker);
  MAP_FIELD(CallId, value.call_id);
  MAP_FIELD(Operation, value.operation, agreement::kOperationNames.size());
  MAP_FIELD(Value, value.value);
  MAP_FIELD(CachedEpoch, value.cached_epoch);
  MAP_FIELD(NeedsConfirmation, value.needs_confirmation);
  MAP_FIELD(LastRound, value.last_round);
  MAP_FIELD(TimeoutMs, value.timeout);
}

void map_fields(mapping::Wire<Agreed> auto wire, auto& value) {
  MAP_FIELD(Value, value.value);
  MAP_FIELD(Round, value.round);
  MAP_FIELD(Epoch, value.epoch);
}

void map_fields(mapping::Wire<ConfirmAgreed> auto wire, auto& value) {
  MAP_FIELD(Worker, value.worker);
  MAP_FIELD(CallId, value.call_id);
}

void map_fields(mapping::Wire<AcquireLock> auto wire, auto& value) {
  MAP_FIELD(Name, value.name);
  MAP_FIELD(ClaimId, value.claim_id);
  MAP_FIELD(Token, value.token);
  MAP_FIELD(Owner, value.owner);
  MAP_FIELD(CoversProcessTree, value.covers_process_tree);
  MAP_FIELD(TimeoutMs, value.timeout);
}

void map_fields(mapping::Wire<Lease> auto wire, auto& value) {
  MAP_FIELD(Token, value.token);
  MAP_FIELD(ExpiryNs, value.expiry_ns);
}

void map_fields(mapping::Wire<LockRow> auto wire, auto& value) {
  MAP_FIELD(Name, value.name);
  MAP_FIELD(Holder, value.holder);
  MAP_FIELD(Token, value.token);
  MAP_FIELD(Revoked, value.is_revoked);
  MAP_FIELD(WaiterCount, value.waiter_count);
  MAP_FIELD(Waiters, value.waiters);
}

void map_fields(mapping::Wire<LockList> auto wire, auto& value) {
  MAP_FIELD(Locks, value.locks);
  MAP_FIELD(Blocked, value.is_blocked);
  MAP_FIELD(More, value.has_more);
}

void map_fields(mapping::Wire<ForceForget> auto wire, auto& value) {
  MAP_FIELD(Nodes, value.nodes);
  MAP_FIELD(TimeoutMs, value.timeout);
}

void map_fields(mapping::Wire<GroupRow> auto wire, auto& value) {
  MAP_FIELD(Name, value.name);
  MAP_FIELD(Epoch, value.epoch);
  MAP_FIELD(State, value.state, kEpochStateNames.size(), local::EpochState::kBlocked);
  MAP_FIELD(MemberCount, value.member_count);
  MAP_FIELD(SpareCount, value.spare_count);
}

void map_fields(mapping::Wire<AgreementStatus> auto wire, auto& value) {
  MAP_FIELD(Quorum, value.quorum, kQuorumStateNames.size(), local::QuorumState::kBlocked);
  MAP_FIELD(ExpectedNodeCount, value.expected_node_count);
  MAP_FIELD(Leader, value.leader);
  MAP_FIELD(Voters, value.voters);
  MAP_FIELD(LiveVoterCount, value.live_voter_count);
  MAP_FIELD(Generation, value.generation);
  MAP_FIELD(Term, value.term);
  MAP_FIELD(CommitIndex, value.commit_index);
  MAP_FIELD(LockCount, value.lock_count);
  MAP_FIELD(Groups, value.groups);
}

}  // namespace rollcall::local::schema
