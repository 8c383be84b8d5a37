#include <cstdlib>
#include <format>
#include <sstream>

#include "codec/agreement/limits.h"
#include "tests/simulation/agreement/agreement_fixture.h"
#include "tools/sim/agreement/scenarios.h"

namespace rollcall::sim {
namespace {

using agreement::Operation;
using local::ErrorCode;

class AgreeTest : public testing::Test, public AgreementCluster {
 protected:
  AgreeTest() : AgreementCluster(3) { form_group(); }

  Client& call_agree(std::size_t rank, Operation operation, std::int64_t value,
                     std::chrono::milliseconds timeout = -1ms) {
    const Worker& worker = workers.at(rank);
    return start_request(worker.host, local::Agree{worker.instance, ++call_count_, operation, value,
                                                   0, false, timeout});
  }
  static local::Agreed take_outcome(Client& client) {
    return std::get<local::Agreed>(client.take_responses().at(0));
  }

  std::uint64_t call_count_ = 0;
};

TEST_F(AgreeTest, EachOperationReducesAllInputs) {
  using enum Operation;
  for (const auto& [operation, expected] : std::map<Operation, std::int64_t>{
           {kAnd, 4}, {kOr, -1}, {kMin, -3}, {kMax, 14}, {kSum, 18}}) {
    const std::array callers{&call_agree(0, operation, 7), &call_agree(1, operation, -3),
                             &call_agree(2, operation, 14)};
    run_for(2ms);
    for (Client* caller : callers) EXPECT_EQ(take_outcome(*caller).value, expected);
  }
}

TEST_F(AgreeTest, MismatchFailsEveryCallerAndConsumesRound) {
  const std::array callers{&call_agree(0, Operation::kMin, 1), &call_agree(1, Operation::kMax, 1),
                           &call_agree(2, Operation::kMin, 1)};
  run_for(2ms);
  for (Client* caller : callers) EXPECT_EQ(take_error(*caller), ErrorCode::kOperationMismatch);
  for (const std::size_t rank : {0, 1}) call_agree(rank, Operation::kSum, 1);
  Client& last = call_agree(2, Operation::kSum, 1);
  run_for(2ms);
  EXPECT_EQ(take_outcome(last).value, 3);
}

TEST_F(AgreeTest, TimedOutCallIsResumedWithOriginalInputAfterAgentRestart) {
  Client& first = call_agree(0, Operation::kSum, 1, 10ms);
  run_for(20ms);
  EXPECT_EQ(take_error(first), ErrorCode::kTimeout);
  kill_agent(0);
  add_agent(0, 1);
  call_agree(1, Operation::kSum, 10);
  call_agree(2, Operation::kSum, 100);
  run_for(1s);
  Client& second = call_agree(0, Operation::kMax, 5000);
  run_for(2ms);
  EXPECT_EQ(take_outcome(second).value, 111);
}

TEST_F(AgreeTest, LostCallRecordExcludesOnlyWorkerThatMayHaveMissedOutcome) {
  const auto restart_without_calls = [&](HostId host) {
    kill_agent(host);
    get_files(host).worker_checkpoint.clear();
    add_agent(host, 0);
    run_for(1s);
  };
  for (const std::size_t rank : {0, 1}) call_agree(rank, Operation::kSum, 1);
  Client& last = call_agree(2, Operation::kSum, 1);
  run_for(2ms);
  const std::uint64_t round = take_outcome(last).round;
  // Rank 2 got the outcome, and rank 1 repeats a call whose outcome it did not get.
  for (const HostId host : {1, 2}) restart_without_calls(host);
  call_agree(0, Operation::kSum, 10);
  Client& repeated = call_agree(1, Operation::kSum, 1);
  Client& next = start_request(2, local::Agree{.worker = workers[2].instance,
                                               .call_id = ++call_count_,
                                               .operation = Operation::kSum,
                                               .value = 10,
                                               .last_round = round});
  run_for(50ms);
  EXPECT_EQ(take_outcome(next).value, 20);
  EXPECT_EQ(take_error(repeated), ErrorCode::kExcluded);
}

TEST_F(AgreeTest, CallsOfOneNodeShareWritesAndKeepTheirTimeouts) {
  for (const std::uint32_t rank : {3, 4, 5}) start_worker(0, rank, 0);
  run_for(50ms);
  for (const std::size_t rank : {1, 2, 3}) call_agree(rank, Operation::kSum, 1);
  run_for(1ms);
  const std::size_t stored_bytes = get_files(0).worker_checkpoint.size();
  call_agree(4, Operation::kSum, 10);
  Client& timed = call_agree(5, Operation::kSum, 100, 2ms);
  EXPECT_EQ(get_files(0).worker_checkpoint.size(), stored_bytes);
  run_for(3ms);
  EXPECT_EQ(take_error(timed), ErrorCode::kTimeout);
  Client& last = call_agree(0, Operation::kSum, 1000);
  run_for(2ms);
  EXPECT_EQ(take_outcome(last).value, 1113);
  kill_agent(0);
  add_agent(0, 1);
  run_for(1s);
  Client& delivered = call_agree(4, Operation::kSum, 5);
  Client& resumed = call_agree(5, Operation::kSum, 5);
  run_for(2ms);
  EXPECT_THAT(delivered.take_responses(), IsEmpty());
  EXPECT_EQ(take_outcome(resumed).value, 1113);
}

TEST_F(AgreeTest, MemberAdmittedDuringRoundStartsAtNext) {
  call_agree(0, Operation::kSum, 1);
  Client& survivor = call_agree(1, Operation::kSum, 10);
  run_for(5ms);
  kill_process(2, workers[2].pid);
  start_worker(0, 2, 3);
  Client& newcomer = call_agree(3, Operation::kSum, 100);
  run_for(50ms);
  EXPECT_EQ(take_outcome(survivor).value, 11);
  EXPECT_THAT(newcomer.take_responses(), IsEmpty());
  for (const std::size_t rank : {0, 1}) call_agree(rank, Operation::kSum, 2);
  run_for(2ms);
  EXPECT_EQ(take_outcome(newcomer).value, 104);
}

TEST_F(AgreeTest, CallOfExcludedWorkerDoesNotDelayItsRejoinByOneRound) {
  const HostId host = (get_leader() + 1) % 3;
  for (const bool calls_before_outage : {true, false}) {
    if (calls_before_outage) call_agree(host, Operation::kSum, 1000);
    run_for(5ms);
    const UndoFault heal = unplug_host(host, false);
    run_for(4s);
    if (!calls_before_outage) call_agree(host, Operation::kSum, 1000);
    heal();
    run_for(2s);
    start_request(host, local::Rejoin{workers[host].instance});
    ASSERT_TRUE(wait_for_epoch_without({}, 100ms));
    const std::array callers{&call_agree(0, Operation::kSum, 1), &call_agree(1, Operation::kSum, 1),
                             &call_agree(2, Operation::kSum, 1)};
    run_for(2ms);
    for (Client* caller : callers) EXPECT_EQ(take_outcome(*caller).value, 3);
  }
}

TEST_F(AgreeTest, NonMembersAreRefused) {
  start_worker(1, 0, 3);
  const std::array callers{&call_agree(3, Operation::kSum, 1),
                           &start_request(0, local::Agree{0, 1}),
                           &start_request(0, local::Agree{12345, 1})};
  run_for(1100ms);
  for (Client* caller : callers) EXPECT_EQ(take_error(*caller), ErrorCode::kNotMember);
}

TEST(Locks, ExitOfHolderFreesLockAtOnceUnlessItHasProcessTree) {
  AgreementCluster cluster(3);
  auto first = cluster.request_lock(0);
  ASSERT_TRUE(cluster.wait_for_lease(first, 1s));
  auto second = cluster.request_lock(1, true);
  EXPECT_FALSE(cluster.wait_for_lease(second, 5s));
  auto third = cluster.request_lock(2);
  cluster.kill_process(0, first.pid);
  ASSERT_TRUE(cluster.wait_for_lease(second, 3ms));
  cluster.kill_process(1, second.pid);
  second.client.disconnect();
  EXPECT_FALSE(cluster.wait_for_lease(third, 3190ms));
  ASSERT_TRUE(cluster.wait_for_lease(third, 50ms));
  EXPECT_EQ(third.lease.token, first.lease.token + 2);
}

TEST(Locks, SilentHostLosesLockWithinFailAfterPlus300Milliseconds) {
  for (const HostId victim : list_hosts(0, 5)) {
    AgreementCluster cluster(5, victim + 1);
    auto holder = cluster.request_lock(victim);
    ASSERT_TRUE(cluster.wait_for_lease(holder, 1s));
    auto waiter = cluster.request_lock((victim + 1) % 5);
    cluster.run_for(1s);
    holder.client.take_responses();
    ASSERT_TRUE(cluster.wait_for_lease(holder, 2s));
    cluster.power_off(victim);
    EXPECT_FALSE(cluster.wait_for_lease(waiter, 3190ms));
    EXPECT_TRUE(cluster.wait_for_lease(waiter, 110ms));
  }
}

TEST(Locks, LeaseSurvivesLossAndChangesOfLeaderAndVoters) {
  AgreementCluster cluster(6);
  cluster.form_group();
  const HostId host = (cluster.get_leader() + 1) % 6;
  auto holder = cluster.request_lock(host);
  ASSERT_TRUE(cluster.wait_for_lease(holder, 1s));
  cluster.power_off(cluster.get_leader());
  cluster.undo_after(20s, cluster.set_packet_loss(0.3));
  EXPECT_TRUE(cluster.wait_for_lease(holder, 0s));
  EXPECT_TRUE(cluster.wait_for_lease(holder, 2s));
  EXPECT_EQ(holder.lease.token, 1U);
}

TEST(Locks, LeaseSurvivesRestartOfAllOtherAgentsWithinIt) {
  AgreementCluster cluster(3);
  cluster.form_group();
  auto holder = cluster.request_lock(0);
  ASSERT_TRUE(cluster.wait_for_lease(holder, 1s));
  for (const HostId host : {1, 2}) cluster.kill_agent(host);
  cluster.run_for(2700ms);
  holder.client.take_responses();
  for (const HostId host : {1, 2}) cluster.add_agent(host);
  EXPECT_TRUE(cluster.wait_for_lease(holder, 400ms));
}

TEST(Locks, TokenRisesAcrossRebootOfWholeClusterAfterLongestLease) {
  AgreementCluster cluster(3);
  auto before = cluster.request_lock(0);
  ASSERT_TRUE(cluster.wait_for_lease(before, 1s));
  for (const HostId host : list_hosts(0, 3)) cluster.power_off(host);
  for (const HostId host : list_hosts(0, 3)) cluster.add_agent(host);
  auto after = cluster.request_lock(1);
  EXPECT_FALSE(cluster.wait_for_lease(after, 3200ms));
  ASSERT_TRUE(cluster.wait_for_lease(after, 1s));
  EXPECT_GT(after.lease.token, before.lease.token);
}

TEST(Locks, UnreadableStateFilesNeverRestartTokens) {
  for (const bool is_damaged : {true, false}) {
    AgreementCluster cluster(3);
    auto before = cluster.request_lock(0);
    ASSERT_TRUE(cluster.wait_for_lease(before, 1s));
    cluster.run_for(1s);
    const auto toggle_fault = [&](HostId host) {
      AgreementFiles& files = cluster.get_files(host);
      is_damaged ? void(files.state_files.begin()->second.back() ^= 1)
                 : void(files.is_state_file_unreadable ^= true);
    };
    for (const HostId host : list_hosts(0, 3)) cluster.power_off(host);
    for (const HostId host : list_hosts(0, 3)) {
      toggle_fault(host);
      cluster.add_agent(host);
    }
    Client& refused = cluster.start_request(2, local::AcquireLock{"a", 1, 0, "x", false, 10s});
    cluster.run_for(11s);
    EXPECT_THAT(cluster.take_refusal(refused).text,
                testing::HasSubstr("cannot read the state file"));
    EXPECT_TRUE(
        std::ranges::contains(cluster.get_status(2).problems, "state-file", &local::Problem::kind));

    // A majority with its files serves the third node too.
    for (const HostId host : {0, 1}) {
      cluster.kill_agent(host);
      toggle_fault(host);
      cluster.add_agent(host, 2);
    }
    auto after = cluster.request_lock(2);
    ASSERT_TRUE(cluster.wait_for_lease(after, 10s));
    EXPECT_GT(after.lease.token, before.lease.token);
  }
}

// The holder's agent stalls between reading its loop's time and starting a renewal.
TEST(Locks, OwnVoteCoversLeaseThatStartsAfterLoopTime) {
  for (const HostId offset : {1, 2}) {
    AgreementCluster cluster(3);
    cluster.form_group();
    cluster.run_for(4s);
    const HostId host = cluster.get_leader();
    cluster.get_files(host).boot_clock_lead = 500ms;
    auto holder = cluster.request_lock(host, true);
    ASSERT_TRUE(cluster.wait_for_lease(holder, 10ms));
    cluster.get_files(host).boot_clock_lead = {};
    holder.client.disconnect();
    cluster.power_off((host + offset) % 3);
    auto waiter = cluster.request_lock(host);
    ASSERT_TRUE(cluster.wait_for_lease(waiter, 10s));
    EXPECT_GT(cluster.get_node(host)->get_local_time().time_since_epoch().count(),
              holder.lease.expiry_ns);
  }
}

TEST(Locks, TimeoutOfZeroFailsOnlyIfLockHasHolder) {
  AgreementCluster cluster(3);
  Client& first = cluster.start_request(0, local::AcquireLock{"a", 1, 0, "x", false, 0ms});
  cluster.run_for(1s);
  EXPECT_TRUE(std::holds_alternative<local::Lease>(first.take_responses().at(0)));
  Client& second = cluster.start_request(1, local::AcquireLock{"a", 2, 0, "x", false, 0ms});
  cluster.run_for(5ms);
  EXPECT_EQ(cluster.take_error(second), ErrorCode::kTimeout);
  const auto list = std::get<local::LockList>(cluster.send_request(2, local::ListLocks{}));
  EXPECT_TRUE(list.locks.at(0) == (local::LockList::Lock{"a", "n0/x", 1}));
}

TEST(Limits, LocksAndWaitingRequestsBeyondThemAreRefused) {
  AgreementCluster cluster(3);
  cluster.form_group();
  Client& holder = cluster.connect_client(0);
  for (std::uint64_t claim = 1; claim <= agreement::kMaxLockCount; ++claim)
    holder.post_request(local::AcquireLock{std::to_string(claim), claim, 0, "x"});
  cluster.run_for(200ms);
  EXPECT_EQ(cluster.get_status(1).agreement.lock_count, agreement::kMaxLockCount);
  Client& on_full_node = cluster.start_request(0, local::AcquireLock{"1", 9999, 0, "x"});
  Client& for_new_lock = cluster.start_request(1, local::AcquireLock{"new", 1, 0, "x"});
  Client& for_held_lock = cluster.start_request(1, local::AcquireLock{"1", 2, 0, "x"});
  Client& observer = cluster.connect_client(2);
  // The worker's follower is one.
  for (std::size_t count = 1; count <= agreement::kMaxPendingRequestCount; ++count)
    observer.post_request(local::GetEpoch{.group = "g", .after = 1});
  cluster.run_for(10ms);
  for (Client* client : {&on_full_node, &for_new_lock, &observer})
    EXPECT_EQ(cluster.take_error(*client), ErrorCode::kBusy);
  EXPECT_THAT(for_held_lock.take_responses(), IsEmpty());
}

TEST(Locks, HeldLockAddsLessThanAFifthToIdlePackets) {
  for (const HostId host_count : {3, 8, 32}) {
    AgreementCluster cluster(host_count);
    std::size_t packet_count = 0;
    cluster.get_context().packet_tap = [&](HostId, HostId, ByteView) { ++packet_count; };
    cluster.run_for(10s);
    const std::size_t idle_count = packet_count;
    cluster.form_group();
    auto holder = cluster.request_lock(1);
    ASSERT_TRUE(cluster.wait_for_lease(holder, 1s));
    cluster.run_for(1s);
    packet_count = 0;
    cluster.run_for(10s);
    EXPECT_LT(packet_count, idle_count * 6 / 5);
    testing::Test::RecordProperty(std::format("idle_ratio_{}", host_count),
                                  std::to_string(double(packet_count) / idle_count));
  }
}

// AGREEMENT_SEEDS=FIRST-LAST selects other seeds. `rollcall-sim --scenario agreement --events`
// replays one, with the node count and the timers below.
TEST(AgreementSchedules, MeetEveryGuarantee) {
  unsigned first_seed = 1;
  unsigned last_seed = 100;
  if (const char* range = std::getenv("AGREEMENT_SEEDS")) {
    std::istringstream input(range);
    ASSERT_TRUE((input >> first_seed).ignore() >> last_seed);
  }
  std::map<std::string_view, double> totals;
  for (unsigned seed = first_seed; seed <= last_seed; ++seed) {
    const std::size_t node_count = 3 + seed % 5;
    SCOPED_TRACE(
        std::format("--seed {} --nodes {} --fail-after 250ms --stall-after 2s", seed, node_count));
    Cluster cluster(node_count, seed, {.fail_after = 250ms, .stall_after = 2s});
    const ScenarioResult result = run_agreement_chaos(cluster, {});
    EXPECT_THAT(cluster.get_checker().get_violations(), IsEmpty());
    EXPECT_TRUE(result.convergence_time) << cluster.describe_incorrect_view();
    for (const auto& [name, value] : result.metrics) totals[name] += value;
  }
  for (const auto& [name, total] : totals) {
    EXPECT_GT(total, 0) << name;
    testing::Test::RecordProperty(std::string(name), std::to_string(total));
  }
}

TEST(AgreementSchedules, ScaleScenarioGivesAtMostTwoEpochs) {
  for (const HostId service_host_count : {0, 100}) {
    SCOPED_TRACE(service_host_count);
    Cluster cluster(100, 1, kFastTimers);
    cluster.set_service_host_count(service_host_count);
    const ScenarioResult result = run_epoch_changes(cluster, {});
    ASSERT_TRUE(result.convergence_time);
    const std::map metrics(result.metrics.begin(), result.metrics.end());
    EXPECT_LE(metrics.at("exit_to_epoch_ms"), 10);
    EXPECT_LE(metrics.at("loss_epochs"), 2);
    EXPECT_LE(to_ms(*result.convergence_time), metrics.at("last_verdict_ms") + 100);
  }
}

}  // namespace
}  // namespace rollcall::sim
