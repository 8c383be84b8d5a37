// The services' rules that depend on who asks, and on the state of the node or the cluster.

#include "tests/simulation/worker_fixture.h"

namespace rollcall::sim {
namespace {

using local::KeyAction;
using testing::HasSubstr;
using ServiceRules = WorkerFixture;

constexpr uid_t kOtherUser = 1000;
constexpr Key kNewKey{2};

std::string get_error_text(const std::vector<local::Response>& responses) {
  const auto* refused = responses.empty() ? nullptr : std::get_if<local::Refused>(responses.data());
  return refused == nullptr ? "" : refused->text;
}

TEST_F(ServiceRules, OtherUserMayListKeysButNotChangeThem) {
  Client& client = connect_client(0, 0, kOtherUser);
  EXPECT_THAT(get_error_text(client.send_request(local::KeyCommand{KeyAction::kAdd, kNewKey})),
              HasSubstr("own user"));
  client.send_request(local::KeyCommand{KeyAction::kList});
  run_for(1s);
  EXPECT_EQ(std::get<local::KeyReport>(client.take_responses().at(0)).keys.size(), 1U);
}

TEST_F(ServiceRules, IsolatedNodeRefusesKeyChange) {
  unplug_host(0, true);
  EXPECT_THAT(
      get_error_text(connect_client(0).send_request(local::KeyCommand{KeyAction::kAdd, kNewKey})),
      HasSubstr("isolated"));
  EXPECT_EQ(get_status(0).keys.size(), 1U);
}

TEST_F(ServiceRules, KeyCommandCompletesWhenUnresponsiveNodeFails) {
  pause_agent(2);
  Client& client = connect_client(0);
  client.send_request(local::KeyCommand{.timeout = 1min});
  run_for(1500ms);
  ASSERT_TRUE(client.take_responses().empty());
  kill_agent(2);
  run_for(500ms);
  EXPECT_EQ(std::get<local::KeyReport>(client.take_responses().at(0)).node_count, 2U);
}

TEST_F(ServiceRules, KeyLockOfCrashedNodeExpires) {
  const auto run_command = [&](HostId host, const local::KeyCommand& command) {
    Client& client = connect_client(host);
    client.send_request(command);
    run_for(200ms);
    return std::get<local::KeyReport>(client.take_responses().at(0)).unconfirmed.size();
  };
  ASSERT_EQ(run_command(0, {KeyAction::kAdd, kNewKey}), 0U);
  const local::KeyCommand use_key{KeyAction::kUse, {}, compute_fingerprint(kNewKey), 2s};
  connect_client(0).send_request(use_key);
  run_for(0s);
  kill_agent(0);
  run_for(500ms);
  EXPECT_EQ(run_command(1, use_key), 2U);
  run_for(2s);
  EXPECT_EQ(run_command(1, use_key), 0U);
}

TEST_F(ServiceRules, LeavingAgentRefusesChanges) {
  leave_cluster(0);
  for (const local::Request& request :
       std::vector<local::Request>{local::Send{"topic", "text"}, local::ChangeTags{{{"k", "v"}}},
                                   local::Forget{"n1"}, local::KeyCommand{}}) {
    EXPECT_THAT(get_error_text(connect_client(0).send_request(request)), HasSubstr("is leaving"));
  }
}

TEST_F(ServiceRules, LiveNodeCannotBeForgotten) {
  EXPECT_THAT(get_error_text(connect_client(0).send_request(local::Forget{"n1"})),
              HasSubstr("is alive"));
}

TEST_F(ServiceRules, CrashDuringClusterShutdownIsReportedAsLeft) {
  take_events(0);
  connect_client(0).send_request(local::Leave{.all = true});
  kill_agent(2);
  run_for(2s);
  ASSERT_THAT(get_events(0), Contains("failed n2 crashed")) << "the engine's own event";
  Lines names;
  for (const local::Event& event : take_events(0)) {
    if (event.type == local::EventType::kLeft) names.push_back(event.member->name);
  }
  EXPECT_THAT(names, testing::UnorderedElementsAre("n0", "n1", "n2"));
}

TEST_F(ServiceRules, ForgottenNodeRejoinsWithItsWorkers) {
  add_synced_worker();
  const auto replug = unplug_host(0, false);
  run_for(4s);
  send_request(1, local::Forget{"n0"});
  undo_after(100ms, replug);
  ASSERT_TRUE(assert_converges(5s));
  run_for(100ms);
  EXPECT_THAT(get_events(1), Contains("joined n0").Times(2));
  EXPECT_EQ(list_members(1).at("n0/w").status.state, State::kAlive);
}

TEST_F(ServiceRules, TableIsMarkedIsolatedUntilResynchronized) {
  const auto replug = unplug_host(0, true);
  EXPECT_TRUE(get_table(0).isolated);
  undo_after(1s, replug);
  run_for(100ms);
  ASSERT_FALSE(get_status(0).isolated);
  EXPECT_TRUE(get_table(0).isolated);
  run_for(300ms);
  EXPECT_FALSE(get_table(0).isolated);
}

TEST_F(ServiceRules, OnlySameUserTakesOverWrappedWorker) {
  SimulatedHost& host = get_context().hosts[0];
  const Worker wrapper = start_worker(0, {.name = "w", .wrapped_pid = host.start_process()});
  const auto inherit_worker = [&](uid_t uid) {
    const auto responses =
        connect_client(0, host.start_process(), uid)
            .send_request(local::RegisterWorker{
                .program = "reco", .instance = wrapper.instance, .inherited = true});
    return std::get<local::Registered>(responses.at(0)).member.instance;
  };
  EXPECT_NE(inherit_worker(kOtherUser), wrapper.instance);
  EXPECT_EQ(inherit_worker(0), wrapper.instance);
}

}  // namespace
}  // namespace rollcall::sim
