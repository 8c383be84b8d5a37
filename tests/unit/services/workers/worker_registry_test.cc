#include <gtest/gtest.h>

#include "tests/unit/services/workers/registry_fixture.h"

namespace rollcall::workers {
namespace {

using namespace std::chrono_literals;
using local::ErrorCode;

ErrorCode get_error_code(const local::Response& response) {
  return std::get<local::Refused>(response).code;
}

struct Registry : testing::Test {
  std::uint64_t add_worker(const local::RegisterWorker& request = {.name = "w"}, pid_t pid = 10) {
    const std::uint64_t instance = a.register_worker(pid, request);
    a.advance_time(500ms);
    a.take_events();
    return instance;
  }

  // The wrapper has pid 20 and its child pid 21.
  std::uint64_t add_wrapped_worker(local::RegisterWorker request = {.name = "w"}) {
    request.wrapped_pid = 21;
    const std::uint64_t instance = a.register_worker(20, request);
    a.registry.update_worker(20, {}, a.now);
    EXPECT_EQ(a.take_events(), Lines{"joined a/" + request.name});
    return instance;
  }

  RegistryFixture a;
};

// Exits.

TEST_F(Registry, ExitIsPublishedAsUrgentAndReportedOnce) {
  const auto worker = add_worker();
  a.exit_process(worker, 3);
  EXPECT_EQ(a.published_pages.back().urgency, swim::Urgency::kUrgent);
  a.exit_process(worker, 1);
  EXPECT_EQ(a.take_events(), Lines{"failed a/w exited 3"});
  EXPECT_TRUE(a.watched.empty());
}

TEST_F(Registry, DisconnectDoesNotFailWorker) {
  add_worker();
  a.registry.on_disconnect(10, a.now);
  a.advance_time(1h);
  EXPECT_EQ(a.take_events(), Lines{});
}

TEST_F(Registry, WorkerWithoutVisiblePidFailsOnDisconnect) {
  a.registry.register_worker({.id = 7, .pid = 0}, {.name = "w"}, a.now);
  a.registry.on_disconnect(7, a.now);
  EXPECT_EQ(a.take_events(), (Lines{"joined a/w", "failed a/w exited"}));
}

TEST_F(Registry, FutexOwnerDeathIsSuspectUntilExitIsConfirmed) {
  const auto quick = add_worker({.name = "quick"});
  const auto large = add_worker({.name = "large"}, 11);
  const auto execs = add_worker({.name = "execs"}, 12);
  for (const auto instance : {quick, large, execs}) a.registry.on_futex_owner_died(instance, a.now);
  a.advance_time(1ms);
  a.exit_process(quick, 1);
  a.advance_time(5ms);
  a.exit_process(large, 1);
  a.registry.on_process_survived(execs, a.now);
  EXPECT_EQ(a.take_events(),
            (Lines{"failed a/quick exited 1", "suspect a/large exited", "suspect a/execs exited",
                   "failed a/large exited 1", "cleared a/execs"}));
}

TEST_F(Registry, ProgressTimeoutMarksHungUntilProgressResumes) {
  const auto worker = add_worker();
  const auto sample_progress = [&](bool progressed) {
    a.registry.on_progress_sample(worker, {100ms, progressed}, 50ms, a.now);
    return a.take_events();
  };
  for (const bool progressed : {true, false, false, true, false, false}) {
    EXPECT_EQ(sample_progress(progressed), Lines{});
  }
  EXPECT_EQ(sample_progress(false), Lines{"failed a/w hung"});
  EXPECT_EQ(sample_progress(false), Lines{});
  EXPECT_EQ(sample_progress(true), Lines{"recovered a/w"});
  const table::Entry entry =
      lookup_entry(a.writer.get_table(), table::make_handle(table::hash_text("a/w"), worker));
  EXPECT_TRUE(entry.has_flag(table::Entry::kWasFailed));
}

// Wrappers.

TEST_F(Registry, StoppedWrapperDelaysExitOnlyUntilTimeout) {
  a.exit_process(add_wrapped_worker(), 127);
  a.advance_time(900ms);
  EXPECT_EQ(a.take_events(), Lines{});
  a.advance_time(200ms);
  EXPECT_EQ(a.take_events(), Lines{"failed a/w exited 127"});
}

TEST_F(Registry, ChildTakesOverWrapperWorker) {
  const auto worker = add_wrapped_worker({.name = "w", .tags = {{"x", "1"}}});
  EXPECT_EQ(a.register_worker(
                21, {.name = "own", .instance = worker, .inherited = true, .tags = {{"y", "2"}}}),
            worker);
  EXPECT_EQ(a.take_events(), Lines{"updated a/w"});
  EXPECT_EQ(a.subscriber_view.at("a/w").tags, (Tags{{"x", "1"}, {"y", "2"}}));
  EXPECT_NE(a.register_worker(22, {.instance = worker, .inherited = true}), worker)
      << "already owned";
}

TEST_F(Registry, CleanExitOfScriptStepReturnsWorkerToWrapper) {
  const auto worker = add_wrapped_worker();
  a.register_worker(30, {.instance = worker, .inherited = true});
  a.exit_process(worker, 0);
  EXPECT_EQ(a.watched.at(worker), 21U);
  EXPECT_EQ(a.register_worker(31, {.instance = worker, .inherited = true}), worker);
  a.exit_process(worker, 4);
  EXPECT_EQ(a.take_events(),
            (Lines{"updated a/w", "updated a/w", "updated a/w", "failed a/w exited 4"}));
}

TEST_F(Registry, TakeoverCanChangeRank) {
  const auto worker = add_wrapped_worker(make_rank_request(0, 2));
  a.register_worker(
      21, {.instance = worker, .inherited = true, .group = "g", .rank = Rank(1), .group_size = 2});
  EXPECT_EQ(check_rank(a.get_table(), 0), "missing");
  EXPECT_EQ(check_rank(a.get_table(), 1), "alive");
  EXPECT_TRUE(a.subscriber_view.contains("?/g.0"));
  EXPECT_FALSE(a.subscriber_view.contains("?/g.1"));
}

// Bad input.

TEST_F(Registry, InvalidRequestsReturnSpecificErrorCodes) {
  add_worker(make_rank_request(0, 2));
  EXPECT_EQ(get_error_code(a.try_register(11, {.name = "r0"})), ErrorCode::kNameTaken);
  EXPECT_EQ(get_error_code(a.try_register(11, {.group = "g", .rank = Rank(0)})),
            ErrorCode::kRankTaken);
  EXPECT_EQ(get_error_code(a.try_register(10, {})), ErrorCode::kWrongState);
  EXPECT_EQ(get_error_code(a.try_register(11, {.tags = {{"k", std::string(512, 'v')}}})),
            ErrorCode::kTooLarge);
  EXPECT_EQ(get_error_code(a.try_register(11, {.name = std::string(129, 'n')})),
            ErrorCode::kTooLarge);
  EXPECT_EQ(get_error_code(a.try_register(11, {.group = "g", .rank = Rank(kMaxGroupSize)})),
            ErrorCode::kTooLarge);
  for (const local::RegisterWorker& invalid_request :
       std::vector<local::RegisterWorker>{{.name = "x/y"},
                                          {.name = "x\n"},
                                          {.rank = Rank(1)},
                                          make_rank_request(2, 2),
                                          {.tags = {{"", "v"}}}}) {
    EXPECT_EQ(get_error_code(a.try_register(11, invalid_request)), ErrorCode::kInvalid);
  }
  EXPECT_EQ(get_error_code(a.registry.update_worker(11, {}, a.now)), ErrorCode::kWrongState);
  EXPECT_EQ(get_error_code(a.registry.end_worker(
                11, {.instance = a.subscriber_view.at("a/r0").instance}, a.now)),
            ErrorCode::kWrongState);
  EXPECT_EQ(a.take_events(), Lines{});
}

TEST_F(Registry, RestartBeforeExitNotificationIsAccepted) {
  a.unreported_exits[add_worker()] = ExitStatus::from_code_or_signal(1, std::nullopt);
  a.register_worker(11, {.name = "w"});
  EXPECT_EQ(a.take_events(), (Lines{"failed a/w exited 1", "joined a/w"}));
}

TEST_F(Registry, NodeRejectsWorkersAboveLimit) {
  for (pid_t pid = 1; pid <= pid_t{kMaxLiveOnNode}; ++pid) a.register_worker(pid, {});
  EXPECT_EQ(get_error_code(a.try_register(9999, {})), ErrorCode::kBusy);
}

TEST_F(Registry, MissingRankQuotaIsReleasedWhenGroupExpires) {
  const auto launch = [this](pid_t pid) {
    return a.try_register(pid, {.group = std::to_string(pid), .rank = Rank(kMaxGroupSize - 1)});
  };
  const auto first = std::get<local::Registered>(launch(10)).member.instance;
  launch(11);
  EXPECT_EQ(get_error_code(launch(12)), ErrorCode::kBusy);
  a.register_worker(13, {.group = "11", .rank = Rank(0)});
  a.exit_process(first, 0);
  a.advance_time(kRetention + 1min);
  EXPECT_TRUE(std::holds_alternative<local::Registered>(launch(12)));
}

// Groups.

TEST_F(Registry, LargeGroupFailsInBatches) {
  add_worker(make_rank_request(0, 5000));
  EXPECT_EQ(check_rank(a.get_table(), 4999), "missing");
  a.advance_time(kDefaultLaunchTimeout - 500ms);
  EXPECT_EQ(a.take_events().size(), 1024U);
  a.advance_time(1s);
  EXPECT_EQ(a.take_events().size(), 4999U - 1024U);
}

// Cost.

TEST_F(Registry, HundredRegistrationsAreBatchedIntoFewSlotUpdates) {
  for (int node = 0; node < 1000; ++node) a.add_node(std::to_string(node));
  for (std::uint32_t i = 0; i < 100; ++i) {
    a.register_worker(pid_t(40'000 + i),
                      {.group = "slurm-4711.0", .rank = Rank(700 + i), .group_size = 100'000});
    a.advance_time(10ms);
  }
  a.advance_time(1s);
  std::size_t byte_count = 0;
  for (const RegistryFixture::PublishedPage& page : a.published_pages)
    byte_count += page.payload.size();
  RecordProperty("posts", int(a.published_pages.size()));
  RecordProperty("bytes", int(byte_count));
  EXPECT_LE(a.published_pages.size(), 4U);
  EXPECT_LE(byte_count, 1500U);
  const std::size_t previous_count = a.published_pages.size();
  a.advance_time(10min);
  EXPECT_EQ(a.published_pages.size(), previous_count) << "idle workers publish nothing";
}

}  // namespace
}  // namespace rollcall::workers
