#include <gtest/gtest.h>

#include "membership/client/core/error.h"
#include "membership/client/core/event_reconciler.h"
#include "membership/client/core/placement.h"

namespace rollcall::client {
namespace {

using namespace std::chrono_literals;
using local::EventType;
using Variables = std::map<std::string, std::string>;

job::Environment make_environment(const Variables& variables) {
  return [variables](const char* name) {
    return variables.contains(name) ? std::string_view(variables.at(name)) : std::string_view();
  };
}

Placement resolve_placement(const Variables& variables, local::RegisterWorker request = {},
                            RankMode mode = RankMode::kInherit) {
  apply_environment_defaults(request, mode, make_environment(variables));
  return {request.group, request.rank, request.group_size};
}

Variables make_step_variables(Variables variables) {
  variables.insert({{"SLURM_JOB_ID", "4711"},
                    {"SLURM_STEP_ID", "2"},
                    {"SLURM_PROCID", "3"},
                    {"SLURM_NTASKS", "8"}});
  return variables;
}

TEST(Placement, UsesInnermostLauncher) {
  EXPECT_EQ(resolve_placement({}), Placement{});
  EXPECT_EQ(resolve_placement(make_step_variables({})), (Placement{"slurm-4711.2", Rank(3), 8}));
  EXPECT_EQ(resolve_placement(make_step_variables({{"SLURM_STEP_NUM_TASKS", "4"}})),
            (Placement{"slurm-4711.2", Rank(3), 4}));
  EXPECT_EQ(resolve_placement(make_step_variables({{"PMI_RANK", "20"}, {"PMI_SIZE", "64"}})),
            (Placement{"slurm-4711.2", Rank(20), 64}));
  EXPECT_EQ(resolve_placement(
                make_step_variables({{"PMIX_RANK", "3"}, {"PMIX_NAMESPACE", "slurm.pmix.4711.2"}})),
            (Placement{"mpi-slurm.pmix.4711.2", Rank(3), 8}));
  EXPECT_EQ(resolve_placement(make_step_variables({{"OMPI_COMM_WORLD_RANK", "5"},
                                                   {"OMPI_COMM_WORLD_SIZE", "6"},
                                                   {"PMIX_RANK", "1"},
                                                   {"PMIX_NAMESPACE", "99"}})),
            (Placement{"mpi-99", Rank(5), 6}));
}

TEST(Placement, BatchScriptHasNoRank) {
  EXPECT_EQ(
      resolve_placement(make_step_variables({{"SLURM_STEP_ID", ""}, {"ENVIRONMENT", "BATCH"}})),
      Placement{});
}

TEST(Placement, LauncherSizeAppliesOnlyWithLauncherRank) {
  EXPECT_EQ(resolve_placement(make_step_variables({}), {.group = "g"}),
            (Placement{"g", Rank(3), 8}));
  EXPECT_EQ(resolve_placement(make_step_variables({}), {.group = "g", .rank = Rank(100)}),
            (Placement{"g", Rank(100), 0}));
  EXPECT_EQ(resolve_placement({}, {.rank = Rank(1)}), (Placement{"default", Rank(1), 0}));
}

TEST(Placement, NoRankIgnoresTheLauncherButNotExplicitValues) {
  EXPECT_EQ(resolve_placement(make_step_variables({{"PMI_RANK", "x"}}), {}, RankMode::kNoRank),
            Placement{});
  EXPECT_EQ(resolve_placement(make_step_variables({}), {.group = "g"}, RankMode::kNoRank),
            (Placement{"g"}));
}

TEST(Placement, WrapperIsInheritedAfterAScriptEditsVariablesButNotByAnotherLaunch) {
  const local::Registered wrapper{.member = {.instance = 77, .group = "g", .rank = Rank(3)}};
  const std::string value = encode_worker_env(wrapper, make_environment(make_step_variables({})));
  const auto get_group = [&](Variables variables) {
    variables[kWrapperVariable] = value;
    return resolve_placement(make_step_variables(variables)).group;
  };
  EXPECT_EQ(get_group({{"RANK", "3"}, {"WORLD_SIZE", "8"}}), "g");
  EXPECT_EQ(get_group({{"PALS_RANKID", "3"}, {"PALS_APID", "a"}}), "pals-a");
}

TEST(Placement, ErrorNamesInvalidVariable) {
  try {
    resolve_placement({{"PMI_RANK", "-1"}});
    FAIL();
  } catch (const Error& error) {
    EXPECT_TRUE(std::string_view(error.what()).starts_with("PMI_RANK is '-1'")) << error.what();
  }
}

TEST(Placement, WrapperWorkerIsInheritedByChildButNotByLaunchedRanks) {
  const local::Registered wrapper{.member = {.instance = 77, .group = "a b", .rank = Rank(1)},
                                  .group_size = 2};
  Variables variables{{kWrapperVariable, encode_worker_env(wrapper, make_environment({}))}};
  local::RegisterWorker program;
  apply_environment_defaults(program, RankMode::kInherit, make_environment(variables));
  EXPECT_TRUE(program.inherited);
  EXPECT_EQ(program.instance, 77U);
  EXPECT_EQ(resolve_placement(variables), (Placement{"a b", Rank(1), 2}));
  EXPECT_EQ(resolve_placement(variables, {.wrapped_pid = 5}), Placement{});

  variables["PMI_RANK"] = "0";
  local::RegisterWorker launched;
  apply_environment_defaults(launched, RankMode::kInherit, make_environment(variables));
  EXPECT_FALSE(launched.inherited);
  EXPECT_EQ(launched.rank, 0U);
}

struct EventReconcilerTest : testing::Test {
  // Returns the events delivered to the reader as a result.
  std::string send_event(EventType type, State state = State::kMissing, std::uint64_t instance = 1,
                         const Tags& tags = {}) {
    local::Event event{.type = type};
    if (state != State::kMissing) {
      event.member = {.name = name, .instance = instance, .status = {state, reason}, .tags = tags};
    }
    reconciler.handle_event(event, now);
    return take_events();
  }

  std::string advance_time(Duration duration) {
    now += duration;
    if (now >= reconciler.get_deadline()) reconciler.fail_unconfirmed_members();
    return take_events();
  }

  std::string take_events() {
    std::string output;
    while (const std::optional<local::Event> next = reconciler.next_event()) {
      if (!is_user_visible(next->type)) continue;
      output.append(output.empty() ? "" : ", ").append(to_name(next->type));
      if (next->member) output += " " + std::to_string(next->member->instance);
    }
    return output;
  }

  void restart_agent() {
    send_event(EventType::kAgentLost);
    send_event(EventType::kSynced);
  }

  AgentInfo agent{.node = "local"};
  EventReconciler reconciler{agent};
  Instant now{1h};
  std::string name = "w";
  Reason reason = Reason::kNone;
};

TEST_F(EventReconcilerTest, RepeatedViewDeliversOnlyChanges) {
  EXPECT_EQ(send_event(EventType::kJoined, State::kAlive), "joined 1");
  EXPECT_EQ(send_event(EventType::kJoined, State::kAlive), "");
  EXPECT_EQ(send_event(EventType::kJoined, State::kAlive, 1, {{"k", "v"}}), "updated 1");
  for (const char* expected : {"suspect 1", ""}) {
    EXPECT_EQ(send_event(EventType::kJoined, State::kSuspect, 1, {{"k", "v"}}), "");
    EXPECT_EQ(send_event(EventType::kSuspect, State::kSuspect, 1, {{"k", "v"}}), expected);
  }
  EXPECT_EQ(send_event(EventType::kJoined, State::kAlive), "cleared 1");
  EXPECT_EQ(send_event(EventType::kFailed, State::kFailed), "failed 1");
  EXPECT_EQ(send_event(EventType::kFailed, State::kFailed), "");
  EXPECT_EQ(send_event(EventType::kJoined, State::kAlive), "recovered 1");
}

TEST_F(EventReconcilerTest, MissedRestartFailsOldInstance) {
  send_event(EventType::kJoined, State::kAlive, 1);
  EXPECT_EQ(send_event(EventType::kJoined, State::kAlive, 2), "failed 1, joined 2");
  EXPECT_EQ(send_event(EventType::kAmended, State::kAlive, 3), "");
  EXPECT_EQ(send_event(EventType::kUpdated, State::kAlive, 3), "updated 3");
}

TEST_F(EventReconcilerTest, AgentLostReplacesFailureOfLocalNode) {
  name = agent.node;
  send_event(EventType::kJoined, State::kAlive, 1);
  EXPECT_EQ(send_event(EventType::kAgentLost), "agent-lost");
  EXPECT_EQ(send_event(EventType::kJoined, State::kAlive, 2), "joined 2");
}

TEST_F(EventReconcilerTest, LocalNodeRecoversWithoutFailure) {
  name = agent.node;
  send_event(EventType::kJoined, State::kAlive);
  EXPECT_EQ(send_event(EventType::kRecovered, State::kAlive), "recovered 1");
}

TEST_F(EventReconcilerTest, TimeoutIsNewAgentsStallAfterIfLonger) {
  send_event(EventType::kJoined, State::kAlive);
  agent.stall_after = 30s;
  restart_agent();
  EXPECT_EQ(advance_time(29s), "");
  EXPECT_EQ(advance_time(1s), "failed 1");
}

TEST_F(EventReconcilerTest, LaunchFailureIsNotRepeatedByLaterAgents) {
  EXPECT_EQ(send_event(EventType::kFailed, State::kFailed, 0), "failed 0");
  for (int restart_count = 0; restart_count < 2; ++restart_count) {
    restart_agent();
    reconciler.handle_event({.type = EventType::kAmended,
                             .member = local::Member{.name = name, .status = {State::kMissing}}},
                            now);
    EXPECT_EQ(advance_time(10s), "");
  }
  EXPECT_EQ(send_event(EventType::kFailed, State::kFailed, 0), "");
}

TEST_F(EventReconcilerTest, ReplayedExitIsNotARecovery) {
  reason = Reason::kExited;
  EXPECT_EQ(send_event(EventType::kFailed, State::kFailed), "failed 1");
  send_event(EventType::kAgentLost);
  EXPECT_EQ(send_event(EventType::kJoined, State::kAlive), "");
  EXPECT_EQ(send_event(EventType::kFailed, State::kFailed), "");
}

TEST_F(EventReconcilerTest, MemberRemovedDuringGapFails) {
  send_event(EventType::kJoined, State::kAlive);
  send_event(EventType::kGap);
  send_event(EventType::kJoined, State::kAlive);
  EXPECT_EQ(send_event(EventType::kSynced), "synced");
  send_event(EventType::kGap);
  EXPECT_EQ(send_event(EventType::kSynced), "failed 1, synced");
}

TEST_F(EventReconcilerTest, UnconfirmedMemberDoesNotFailAtSync) {
  send_event(EventType::kJoined, State::kAlive);
  for (const EventType interruption : {EventType::kAgentLost, EventType::kGap}) {
    send_event(interruption);
    EXPECT_EQ(send_event(EventType::kSynced), "synced");
  }
}

TEST_F(EventReconcilerTest, UnconfirmedMemberFailsOnceAfterTimeoutAndCanRecover) {
  send_event(EventType::kJoined, State::kAlive);
  restart_agent();
  EXPECT_EQ(advance_time(9s), "");
  EXPECT_EQ(advance_time(1s), "failed 1");
  EXPECT_EQ(reconciler.get_deadline(), kNever);
  restart_agent();
  EXPECT_EQ(advance_time(1h), "");
  EXPECT_EQ(send_event(EventType::kFailed, State::kFailed), "");
  EXPECT_EQ(send_event(EventType::kJoined, State::kAlive), "recovered 1");
}

TEST_F(EventReconcilerTest, TimeoutIsSuspendedWhileDisconnectedAndResetByConfirmation) {
  for (const char* member_name : {"late", "w"}) {
    name = member_name;
    send_event(EventType::kJoined, State::kAlive, name.size());
  }
  restart_agent();
  send_event(EventType::kAgentLost);
  EXPECT_EQ(advance_time(1h), "");
  send_event(EventType::kSynced);
  advance_time(9s);
  EXPECT_EQ(send_event(EventType::kJoined, State::kAlive), "");
  EXPECT_EQ(advance_time(9s), "");
  EXPECT_EQ(send_event(EventType::kUpdated, State::kAlive), "updated 1");
  EXPECT_EQ(advance_time(1s), "failed 4");
}

TEST_F(EventReconcilerTest, DeliveredExitIsNotRepeatedAtTimeout) {
  send_event(EventType::kLeft, State::kLeft);
  restart_agent();
  EXPECT_EQ(advance_time(1h), "");
  EXPECT_EQ(send_event(EventType::kLeft, State::kLeft), "");
}

TEST_F(EventReconcilerTest, MemberDroppedBeforeConfirmationFails) {
  send_event(EventType::kJoined, State::kAlive);
  restart_agent();
  EXPECT_EQ(send_event(EventType::kDropped, State::kFailed), "failed 1");
  EXPECT_EQ(advance_time(1h), "");
}

TEST_F(EventReconcilerTest, MissedEndOfIsolationEmitsConnected) {
  EXPECT_EQ(send_event(EventType::kIsolated), "isolated");
  EXPECT_EQ(send_event(EventType::kGap), "gap");
  EXPECT_EQ(send_event(EventType::kIsolated), "");
  EXPECT_EQ(send_event(EventType::kSynced), "synced");
  EXPECT_EQ(send_event(EventType::kAgentLost), "agent-lost");
  EXPECT_EQ(send_event(EventType::kSynced), "connected, synced");
}

}  // namespace
}  // namespace rollcall::client
