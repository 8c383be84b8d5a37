#include "membership/services/groups/state/replicated_state.h"

#include <gtest/gtest.h>

#include "codec/agreement/limits.h"

namespace rollcall::groups {
namespace {

using namespace agreement;

// Worker W and claim W are on node W.
class StateTest : public testing::Test {
 protected:
  static Command from_node(std::uint64_t node, NodeCommand command) {
    return NodeCommands{.node = NodeId(node), .commands = {std::move(command)}};
  }
  static Command make_join(std::uint64_t worker, JoinGroup join) {
    join.instance = worker;
    join.group = "g";
    return from_node(worker, join);
  }
  // Every entry also passes through its encoding, and every state through a snapshot.
  void apply_entry(const std::vector<Command>& commands) {
    apply_commands(state_, decode_commands(encode_commands(commands)).value());
    state_ = decode_state(encode_state(state_)).value();
  }
  void form_group(std::uint32_t min_size = 0) {
    for (const std::uint32_t rank : {2, 0, 1}) {
      apply_entry({make_join(rank + 1, {.rank = rank, .group_size = 3, .min_size = min_size})});
    }
    EXPECT_EQ(get_group().epoch, nullptr);
    apply_entry({FormGroup{"g"}});
  }
  [[nodiscard]] const Group& get_group() const { return state_.groups.at("g"); }
  // "EPOCH: RANK=WORKER@SINCE ..."
  [[nodiscard]] std::string format_epoch() const {
    std::string text = std::to_string(get_group().epoch->number) + ":";
    for (const auto& member : get_group().epoch->members) {
      text += " " + std::to_string(member->rank) + "=" + std::to_string(member->worker.id) + "@" +
              std::to_string(member->since_epoch);
    }
    return text;
  }

  State state_ = make_initial_state(0);
};

TEST_F(StateTest, ChangesOfOneEntryGiveOneEpoch) {
  form_group();
  EXPECT_EQ(format_epoch(), "1: 0=1@1 1=2@1 2=3@1");
  apply_entry({ExcludeNodes{{NodeId{1}}}, from_node(2, RemoveWorker{2})});
  EXPECT_EQ(format_epoch(), "2: 2=3@1");
  apply_entry({ExcludeNodes{{NodeId{1}}}, from_node(2, RemoveWorker{2})});
  EXPECT_EQ(format_epoch(), "2: 2=3@1");
}

TEST_F(StateTest, ExcludedWorkerReturnsOnlyByRejoin) {
  form_group();
  apply_entry({from_node(1, ExcludeWorker{1})});
  apply_entry({make_join(1, {.rank = 0})});
  EXPECT_EQ(format_epoch(), "2: 1=2@1 2=3@1");
  apply_entry({make_join(1, {.rejoin_count = 1, .rank = 0})});
  EXPECT_EQ(format_epoch(), "3: 0=1@3 1=2@1 2=3@1");
}

TEST_F(StateTest, VacantRankGoesToItsClaimantAndThenToOneSpareEach) {
  form_group();
  apply_entry({make_join(7, {.kind = JoinKind::kSpare}), make_join(8, {.kind = JoinKind::kSpare}),
               make_join(9, {.rank = 0})});
  EXPECT_EQ(format_epoch(), "1: 0=1@1 1=2@1 2=3@1");
  apply_entry({ExcludeNodes{{NodeId{1}, NodeId{3}}}});
  EXPECT_EQ(format_epoch(), "2: 0=9@2 1=2@1 2=7@2");
  EXPECT_EQ(get_group().applicants.size(), 1U);
}

TEST_F(StateTest, WorkerWithoutRankOrSizeLeavesTheLaunchersRanksVacant) {
  form_group();
  apply_entry({from_node(1, RemoveWorker{1}), make_join(7, {})});
  EXPECT_EQ(format_epoch(), "2: 1=2@1 2=3@1 3=7@2");
}

TEST_F(StateTest, EpochBelowMinimumSizeIsUndersized) {
  form_group(3);
  EXPECT_FALSE(get_group().epoch->is_undersized);
  apply_entry({from_node(1, RemoveWorker{1})});
  EXPECT_TRUE(get_group().epoch->is_undersized);
}

TEST_F(StateTest, ConflictingSizesPreventFirstEpochButDoNotDisturbLaterOne) {
  apply_entry({make_join(1, {.rank = 0, .group_size = 2}),
               make_join(2, {.rank = 1, .group_size = 3}), FormGroup{"g"}});
  EXPECT_EQ(get_group().epoch, nullptr);
  apply_entry({from_node(1, RemoveWorker{1}), from_node(2, RemoveWorker{2})});
  form_group();
  apply_entry({make_join(9, {.rank = 3, .group_size = 4})});
  EXPECT_EQ(format_epoch(), "1: 0=1@1 1=2@1 2=3@1");
}

TEST_F(StateTest, MemberAdmittedDuringOpenRoundStartsAtNextRound) {
  form_group();
  apply_entry({make_join(7, {})});
  apply_entry({OpenRound{"g"}, make_join(8, {})});
  EXPECT_EQ(get_group().epoch->members.at(3)->first_round, 1U);
  EXPECT_EQ(get_group().epoch->members.at(4)->first_round, 2U);
  apply_entry({DecideRound{"g", 42, 1}, from_node(1, RemoveWorker{1})});
  EXPECT_EQ(get_group().outcome.epoch->number, 3U);
  EXPECT_EQ(get_group().epoch->number, 4U);
}

TEST_F(StateTest, EmptyGroupFormsAgainForNewWorkersAndNotForRejoins) {
  form_group();
  apply_entry({ExcludeNodes{{NodeId{1}, NodeId{2}, NodeId{3}}}});
  apply_entry({make_join(1, {.rejoin_count = 1, .rank = 0, .group_size = 3})});
  EXPECT_EQ(format_epoch(), "3: 0=1@3");
  apply_entry({from_node(1, RemoveWorker{1}), make_join(7, {.kind = JoinKind::kSpare})});
  apply_entry({make_join(8, {.rank = 0, .group_size = 3})});
  EXPECT_EQ(format_epoch(), "4:");
  apply_entry({FormGroup{"g"}});
  EXPECT_EQ(format_epoch(), "5: 0=8@5 1=7@5");
}

TEST_F(StateTest, EvictedGroupResumesAboveItsLastEpoch) {
  form_group();
  apply_entry({ExcludeNodes{{NodeId{1}, NodeId{2}, NodeId{3}}}});
  std::vector<Command> commands;
  while (commands.size() < kMaxGroupCount) {
    commands.push_back(from_node(1, CreateGroup{std::to_string(commands.size())}));
  }
  apply_entry(commands);
  EXPECT_FALSE(state_.groups.contains("g"));
  form_group();
  EXPECT_EQ(get_group().epoch->number, 3U);
  EXPECT_EQ(state_.groups.size(), kMaxGroupCount);
}

TEST_F(StateTest, LockPassesOnOnlyAfterConfirmedReleaseOrExpiry) {
  for (const std::uint64_t claim : {1, 2, 3}) apply_entry({from_node(claim, AddClaim{claim, "a"})});
  apply_entry({ExpireLeases{{1}}, from_node(1, RemoveClaim{1})});
  EXPECT_EQ(state_.locks.at("a").token, 1U);
  apply_entry({ExpireLeases{{1}}});
  EXPECT_EQ(state_.locks.at("a").token, 2U);
  apply_entry({from_node(2, RemoveClaim{2, true})});
  EXPECT_EQ(state_.locks.at("a").token, 3U);
  EXPECT_EQ(state_.locks.at("a").queue.begin()->second.id, 3U);
}

TEST_F(StateTest, LaterGenerationHasHigherNumbersAndGrantsNoLockUntilEnabled) {
  state_ = make_initial_state(1);
  apply_entry({from_node(1, AddClaim{1, "a"}), make_join(1, {.kind = JoinKind::kExcluded})});
  EXPECT_EQ(format_epoch(), "137438953473:");
  EXPECT_EQ(state_.locks.at("a").token, 0U);
  apply_entry({EnableLocks{}});
  EXPECT_EQ(state_.locks.at("a").token, 137'438'953'473U);
}

}  // namespace
}  // namespace rollcall::groups
