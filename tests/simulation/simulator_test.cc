// The simulator itself: its determinism, its faults, and that its checker rejects wrong events.

#include "tests/simulation/cluster_fixture.h"

namespace rollcall::sim {
namespace {

using Firewall = SimulatedNetwork::Firewall;
using Outage = InvariantChecker::Outage;
using swim::Change;
using testing::HasSubstr;

TEST(Simulator, SameSeedProducesSameTrace) {
  const auto compute_trace_hash = [](std::uint64_t seed) {
    ClusterFixture cluster(8, kFastTimers, seed);
    cluster.start_cluster();
    cluster.set_packet_loss(0.3);
    cluster.run_for(2s);
    return cluster.get_context().trace_hash;
  };
  EXPECT_EQ(compute_trace_hash(1), compute_trace_hash(1));
  EXPECT_NE(compute_trace_hash(1), compute_trace_hash(2));
}

TEST(Simulator, OverlappingFaultOutlastsTheOneThatEndsFirst) {
  ClusterFixture cluster(2);
  const auto begin_faults = [&](int level, Firewall firewall) {
    return std::vector{cluster.set_packet_loss(level / 10.0), cluster.set_jitter(level * 1ms),
                       cluster.set_duplication(level / 10.0), cluster.block_path(0, 1),
                       cluster.filter_tcp({0}, firewall)};
  };
  const SimulatedNetwork& network = cluster.get_network();
  const auto get_settings = [&] {
    return std::tuple(network.loss_rate, network.jitter, network.duplication_rate,
                      network.blocked.contains({0, 1}), network.ports[0].firewall);
  };
  const auto original_settings = get_settings();
  const auto outer_undos = begin_faults(1, Firewall::kDropsTcp);
  const auto outer_settings = get_settings();
  for (const auto& undo : begin_faults(2, Firewall::kResetsTcp)) undo();
  EXPECT_EQ(get_settings(), outer_settings);
  for (const auto& undo : outer_undos) undo();
  EXPECT_EQ(get_settings(), original_settings);
}

TEST(Simulator, ParsesOnlyHostNames) {
  EXPECT_EQ(parse_host_name("n17"), 17);
  for (const char* name : {"", "n", "x1", "n1x", "n-1", "n99999999999"})
    EXPECT_EQ(parse_host_name(name), kNoHost) << name;
}

TEST(Simulator, CheckerReportsFailureWithoutRecordedFault) {
  Cluster cluster(4, 1, kFastTimers);
  cluster.start_converged();
  cluster.get_network().ports[1].ethernet = false;
  cluster.run_for(1s);
  EXPECT_EQ(cluster.get_checker().get_false_death_count(), 3);
  EXPECT_FALSE(cluster.is_converged());
}

TEST(Simulator, SchedulerRunsActionsInOrderOfTimeAndThenInsertion) {
  EventScheduler scheduler;
  const Instant start = scheduler.get_now();
  std::string order;
  const auto append_at = [&](Duration offset, char label) {
    scheduler.schedule_at(start + offset, [&order, label] { order += label; });
  };
  append_at(200us, 'e');
  append_at(100us, 'b');
  append_at(101us, 'd');
  append_at(-1us, 'a');
  scheduler.schedule_after(100us, [&] {
    append_at(200us, 'f');
    append_at(100us, 'c');
  });
  scheduler.run_until(start + 199us);
  EXPECT_EQ(order, "abcd");
  scheduler.run_until(start + 200us);
  EXPECT_EQ(order, "abcdef");
}

// Gives the service checkers events that no agent emitted. Host 0 has sent two messages and runs
// one worker; host 1 has received only the worker.
struct ServiceCheckers : testing::Test {
  ServiceCheckers() {
    cluster.add_service_checkers();
    cluster.start_converged();
    checkers[1]->run_operation(0, 0);
    cluster.run_for(100ms);
    EXPECT_TRUE(cluster.is_converged());
    cluster.partition_hosts({1});
    checkers[0]->run_operation(0, 0);
    checkers[0]->run_operation(0, 0);
    worker.pid = cluster.get_context().hosts[0].start_process() - 1;
  }

  std::string check_event(const local::Event& event) {
    const auto& violations = cluster.get_checker().get_violations();
    const std::size_t previous_count = violations.size();
    for (const auto& checker : checkers) checker->check_event(1, event);
    return violations.size() == previous_count ? "" : violations.back();
  }
  std::string check_failure(Reason reason) {
    worker.status = {State::kFailed, reason};
    return check_event({.type = local::EventType::kFailed, .member = worker});
  }
  std::string check_message(const std::string& index) {
    return check_event(
        {.type = local::EventType::kMessage, .from = "n0", .topic = "0", .text = index});
  }

  Cluster cluster{2, 1};
  std::vector<std::unique_ptr<ServiceChecker>>& checkers = cluster.get_context().service_checkers;
  local::Member worker{.name = "n0/w0", .kind = local::Kind::kWorker, .node = "n0"};
};

TEST_F(ServiceCheckers, RejectLostAndRepeatedMessages) {
  EXPECT_EQ(cluster.describe_incorrect_view(), "n1 still lacks a message from n0");
  EXPECT_THAT(check_message("1"), HasSubstr("lost without a gap"));
  EXPECT_THAT(check_message("1"), HasSubstr("repeated"));
}

TEST_F(ServiceCheckers, RejectFailureOfRunningWorker) {
  for (const Reason reason : {Reason::kNodeFailed, Reason::kAgentLost}) {
    EXPECT_THAT(check_failure(reason), HasSubstr("false death"));
    worker.status = {};
    EXPECT_EQ(check_event({.type = local::EventType::kRecovered, .member = worker}), "");
  }
  EXPECT_THAT(check_failure(Reason::kExited), HasSubstr("its process is running"));
}

TEST_F(ServiceCheckers, RejectWrongExitCodeAndRepeatedExit) {
  checkers[1]->run_operation(0, 0);
  EXPECT_THAT(checkers[1]->describe_incorrect_view(), HasSubstr("still shows"));
  worker.exit_code = 99;
  EXPECT_THAT(check_failure(Reason::kExited), HasSubstr("wrong exit code"));
  EXPECT_THAT(check_failure(Reason::kExited), HasSubstr("duplicate event"));
}

// Three hosts whose events are written by the test. The verdicts are on host 1.
struct Verdict : testing::Test {
  Verdict() {
    for (const HostId host : list_hosts(0, 3)) start_instance(host, 1);
    for (const HostId observer : {0, 2}) checker.check_event(observer, Change::kJoined, subject);
  }

  void start_instance(HostId host, std::uint64_t generation) {
    checker.on_started(host);
    checker.check_event(host, Change::kJoined,
                        {.name = to_host_name(host), .generation = Generation(generation)});
  }
  void run_for(Duration duration) { scheduler.run_until(scheduler.get_now() + duration); }
  void run_outage(Outage::Kind kind, HostId host, Duration duration) {
    const std::size_t outage = checker.begin_outage(kind, {host});
    run_for(duration);
    checker.end_outage(outage);
  }
  bool is_accepted(Reason reason, HostId observer = 0) {
    const std::size_t previous_count = checker.get_false_death_count();
    NodeRecord verdict = subject;
    verdict.status = {State::kFailed, reason};
    checker.check_event(observer, Change::kFailed, verdict);
    checker.check_event(observer, Change::kRecovered, subject);
    return checker.get_false_death_count() == previous_count;
  }

  using enum Outage::Kind;
  EventScheduler scheduler;
  InvariantChecker checker{scheduler, 3};
  NodeRecord subject{.name = "n1", .generation = Generation(1), .timers = kFastTimers};
};

TEST_F(Verdict, CrashedIsNeverAcceptedForARunningAgent) {
  checker.begin_outage(kTcpReset, {1});
  run_outage(kPause, 1, 1s);
  EXPECT_FALSE(is_accepted(Reason::kCrashed));
  EXPECT_TRUE(is_accepted(Reason::kUnreachable));
}

TEST_F(Verdict, UnrelatedFaultDoesNotShortenTimeouts) {
  checker.begin_outage(kPause, {2});
  run_outage(kDisconnected, 1, 249ms);
  EXPECT_FALSE(is_accepted(Reason::kUnreachable));
  run_outage(kDisconnected, 1, 1ms);
  EXPECT_TRUE(is_accepted(Reason::kUnreachable));
  run_for(2s);
  run_outage(kPause, 1, kFastTimers.stall_after - 1ms);
  EXPECT_FALSE(is_accepted(Reason::kStalled));
  run_outage(kPause, 1, 1ms);
  EXPECT_TRUE(is_accepted(Reason::kStalled));
}

TEST_F(Verdict, OutagesAddUpOnlyWithinOneProbeInterval) {
  for (const Duration gap : {101ms, 100ms}) {
    run_outage(kDisconnected, 1, 100ms);
    run_for(gap);
    run_outage(kDisconnected, 1, 100ms);
    EXPECT_EQ(is_accepted(Reason::kUnreachable), gap == 100ms);
    run_for(2s);
  }
}

TEST_F(Verdict, LossAddsAtMostHalfAProbeInterval) {
  checker.begin_outage(kLoss, {0, 1, 2});
  run_for(1s);
  run_outage(kDisconnected, 1, 199ms);
  EXPECT_FALSE(is_accepted(Reason::kUnreachable));
  run_outage(kDisconnected, 1, 1ms);
  EXPECT_TRUE(is_accepted(Reason::kUnreachable));
}

TEST_F(Verdict, RelayedVerdictNeedsOutageAtObserverAndSameIncarnation) {
  run_outage(kDisconnected, 0, 250ms);
  ASSERT_TRUE(is_accepted(Reason::kUnreachable));
  EXPECT_FALSE(is_accepted(Reason::kUnreachable, 2));
  run_outage(kDisconnected, 2, 10ms);
  EXPECT_TRUE(is_accepted(Reason::kUnreachable, 2));
  ++subject.incarnation;
  EXPECT_FALSE(is_accepted(Reason::kUnreachable, 2));
}

TEST_F(Verdict, InstancesAreDistinctAfterManyRestarts) {
  for (std::uint64_t generation = 2; generation <= 300; ++generation) {
    checker.on_ended(1);
    start_instance(1, generation);
    subject.status = {State::kFailed, Reason::kRestarted};
    checker.check_event(0, Change::kFailed, subject);
    subject = {.name = "n1", .generation = Generation(generation)};
    checker.check_event(0, Change::kJoined, subject);
  }
  EXPECT_THAT(checker.get_violations(), IsEmpty());
}

}  // namespace
}  // namespace rollcall::sim
