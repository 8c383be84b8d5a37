// The journal service on virtual time, read back as `rollcall why` reads it.

#include <algorithm>
#include <array>
#include <csignal>
#include <format>

#include "tests/simulation/agent_cluster.h"
#include "tools/rollcall/why/analysis.h"
#include "tools/rollcall/why/history_builder.h"

namespace rollcall::sim {
namespace {

using Names = std::vector<std::string>;
using testing::AllOf;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

struct MemoryStore final : journal::JournalStore {
  bool append_frames(const journal::FileHeader& header, ByteView frames, bool) override {
    if (files.empty() || files.back().first != header) files.emplace_back(header, Bytes{});
    files.back().second.append_range(frames);
    ++append_count;
    return true;
  }
  void refresh_files() override { ++refresh_count; }
  [[nodiscard]] std::string get_error() const override { return ""; }
  [[nodiscard]] uid_t get_owner() const override { return 0; }

  std::vector<std::pair<journal::FileHeader, Bytes>> files;
  std::size_t append_count = 0;
  std::size_t refresh_count = 0;
};

constexpr HostId kHostCount = 10;

// The stores outlive the agents.
struct Stores {
  std::array<MemoryStore, kHostCount> stores;
};

// Rank N runs on host N.
class Journal : public testing::Test, protected Stores, public ClusterFixture {
 protected:
  struct Worker {
    std::uint32_t pid = 0;
    local::Member member;
  };

  Journal() : ClusterFixture(kHostCount, {}) {
    set_jitter(200us);
    get_context().get_journal_store = [this](HostId host) { return &stores.at(host); };
    for (const HostId host : list_hosts(0, kHostCount)) start_host(host);
    run_for(2s);
    for (const HostId host : list_hosts(0, kHostCount)) start_rank(host);
    run_for(2s);
  }

  // The wall clocks run backwards through the hosts, by far more than any interval of a test.
  void start_host(HostId host) {
    start_agent(
        host,
        {.seeds = {0}, .expected_node_count = kHostCount, .wall_clock_error = -int(host) * 1min});
  }
  local::Response send_request(HostId host, const local::Request& request, std::uint32_t pid = 0,
                               uid_t uid = 0) {
    const auto responses = clients.emplace_back(*get_node(host), pid, uid).send_request(request);
    return responses.empty() ? local::Done{} : responses.front();
  }
  void start_rank(HostId host) {
    const std::uint32_t pid = get_context().hosts[host].start_process();
    const local::RegisterWorker request{
        .name = "w", .group = "g", .rank = Rank(host), .group_size = kHostCount};
    workers.at(host) = {pid, std::get<local::Registered>(send_request(host, request, pid)).member};
  }
  void kill_rank(HostId host, std::uint8_t signal) {
    get_context().end_process(host, workers.at(host).pid,
                              {workers::ExitStatus::Kind::kSignal, signal});
    run_for(0s);
  }
  // The worker is hung a second later, unless it makes progress.
  table::WorkerSharedState& start_promise(HostId host) {
    table::WorkerSharedState& state = get_context().hosts[host].shared_states[workers.at(host).pid];
    state.promise_ms = 1000;
    send_request(host, local::UpdateWorker{});
    return state;
  }
  // Returns the function that lets the new agent join.
  UndoFault restart_unplugged_agent(HostId host) {
    kill_agent(host);
    run_for(1s);
    UndoFault reconnect = unplug_host(host, /*carrier_lost=*/false);
    start_host(host);
    return reconnect;
  }
  void abort_ranks_except(HostId spared_host) {
    for (const HostId host : list_hosts(0, kHostCount)) {
      if (host != spared_host && get_node(host) != nullptr) kill_rank(host, SIGABRT);
    }
  }
  void report_stderr(HostId host, const std::string& text, uid_t uid = 0) {
    const local::Member& member = workers.at(host).member;
    send_request(host, local::ReportStderr{member.name, member.instance, text}, 0, uid);
  }

  std::vector<HostId> list_writers() const {
    std::vector<HostId> hosts = list_hosts(0, kHostCount);
    std::erase_if(hosts, [this](HostId host) { return stores.at(host).files.empty(); });
    return hosts;
  }
  void read_journal(const std::vector<HostId>& hosts = list_hosts(0, kHostCount)) {
    why::HistoryBuilder builder;
    for (const HostId host : hosts) {
      builder.begin_series();
      for (const auto& [header, frames] : stores.at(host).files) {
        builder.begin_file(header);
        EXPECT_EQ(journal::decode_frames(frames, builder), 0U);
      }
    }
    history = std::move(builder).finish();
    analysis = why::analyze_history(history);
    summary = why::summarize_history(history, analysis);
  }
  Names list_failures() const {
    Names names;
    names.reserve(history.failures.size());
    for (const why::Failure& failure : history.failures)
      names.emplace_back(history.get_name(failure));
    return names;
  }
  std::int64_t get_cluster_time_us(HostId host) const {
    return get_node(host)->get_engine().get_cluster_time(get_node(host)->get_local_time()) / 1us;
  }

  std::deque<Client> clients;
  std::array<Worker, kHostCount> workers;
  why::History history;
  why::Analysis analysis;
  why::Summary summary;
};

TEST_F(Journal, ThreeNodesWriteAndAnIdleClusterAddsNothing) {
  const std::size_t append_count = stores[0].append_count;
  run_for(30s);
  EXPECT_EQ(stores[0].append_count, append_count);
  for (const HostId host : list_hosts(0, kHostCount))
    get_context().end_process(host, workers.at(host).pid, {workers::ExitStatus::Kind::kExit, 0});
  for (const HostId host : list_hosts(0, kHostCount)) {
    run_for(20ms);
    leave_cluster(host);
  }
  run_for(2s);
  EXPECT_THAT(list_writers(), ElementsAre(0, 1, 2));
  read_journal();
  EXPECT_THAT(list_failures(), IsEmpty());
  EXPECT_EQ(history.hosts.size(), kHostCount);
}

TEST_F(Journal, IdleWriterRefreshesItsFiles) {
  for (const HostId host : list_hosts(1, kHostCount)) leave_cluster(host);
  run_for(2 * journal::JournalStore::kRefreshInterval);
  EXPECT_EQ(stores[0].refresh_count, 2U);
}

TEST_F(Journal, FirstFailureIsNamedThoughItsRecordArrivesLast) {
  const auto heal = unplug_host(7, /*carrier_lost=*/false);
  kill_rank(7, SIGSEGV);
  run_for(5ms);
  abort_ranks_except(7);
  undo_after(60ms, heal);
  run_for(3s);
  read_journal();
  EXPECT_EQ(history.failures.size(), kHostCount);
  EXPECT_THAT(summary.first_failure, HasSubstr("rank 7 of g on n7 died of signal 11"));
  EXPECT_EQ(summary.order_note, "");
  ASSERT_EQ(summary.rows.size(), 1U);
  EXPECT_THAT(summary.rows[0].text,
              AllOf(HasSubstr("9 ranks aborted"), HasSubstr("0-6,8-9 of g on n[0-6,8-9]")));
}

TEST_F(Journal, FailuresWithinTheUncertaintyHaveNoOrder) {
  abort_ranks_except(4);
  run_for(500us);
  kill_rank(4, SIGSEGV);
  run_for(1s);
  read_journal();
  EXPECT_THAT(summary.first_failure, HasSubstr("rank 4"));
  EXPECT_EQ(analysis.rivals.size(), kHostCount - 1);
  EXPECT_THAT(summary.order_note, HasSubstr("The order cannot be told"));
}

TEST_F(Journal, LoneDeathShortlyAfterAbortsMayHaveBeenSeenLate) {
  abort_ranks_except(4);
  run_for(20ms);
  kill_rank(4, SIGKILL);
  run_for(1s);
  read_journal();
  EXPECT_THAT(summary.first_failure, HasSubstr("rank 4"));
  EXPECT_THAT(summary.order_note, HasSubstr("The order cannot be told"));
}

TEST_F(Journal, LaunchersSigkillAfterAnAbortIsNotFirst) {
  kill_rank(4, SIGABRT);
  run_for(5ms);
  kill_rank(5, SIGKILL);
  run_for(1s);
  read_journal();
  EXPECT_THAT(summary.first_failure, HasSubstr("rank 4"));
  EXPECT_EQ(summary.order_note, "");
}

TEST_F(Journal, SilentHostFailsWhenItFellSilent) {
  const std::int64_t failure_time_us = get_cluster_time_us(0);
  power_off(5);
  run_for(1s);
  abort_ranks_except(5);
  run_for(5s);
  read_journal();
  ASSERT_EQ(summary.first_failure, "host n5 became unreachable");
  EXPECT_LE(analysis.first->get_earliest_time(), failure_time_us);
  EXPECT_GE(analysis.first->get_latest_time(), failure_time_us);
  EXPECT_EQ(summary.order_note, "");
  EXPECT_EQ(summary.rows.at(0).text, "rank 5 of g on n5 failed with the host");
}

TEST_F(Journal, SuccessorsWriteWhatTheLostWritersMissed) {
  kill_rank(8, SIGSEGV);
  run_for(2min);
  for (const HostId host : {0, 1, 2}) power_off(host);
  run_for(300ms);
  kill_rank(9, SIGABRT);
  run_for(5s);
  EXPECT_THAT(list_writers(), ElementsAre(0, 1, 2, 3, 4, 5));
  read_journal({3});
  EXPECT_THAT(list_failures(),
              UnorderedElementsAre("n8/w", "n0", "n1", "n2", "n0/w", "n1/w", "n2/w", "n9/w"));
  EXPECT_THAT(summary.first_failure, HasSubstr("rank 8"));
}

TEST_F(Journal, KillOfAllAgentsAddsNoWriterAndNoFailure) {
  for (const HostId host : list_hosts(0, kHostCount)) {
    kill_agent(kHostCount - 1 - host);
    run_for(3ms);
  }
  EXPECT_THAT(list_writers(), ElementsAre(0, 1, 2));
  read_journal();
  EXPECT_THAT(list_failures(), IsEmpty());
}

TEST_F(Journal, PartitionHasTheMajoritysVerdictsOnceForEachOutage) {
  for (int outage = 0; outage < 2; ++outage) {
    undo_after(6s, partition_hosts({0, 1}));
    run_for(10s);
  }
  read_journal();
  EXPECT_THAT(list_failures(),
              UnorderedElementsAre("n0", "n0", "n1", "n1", "n0/w", "n0/w", "n1/w", "n1/w"));
  EXPECT_THAT(summary.first_failure, HasSubstr("became unreachable, and recovered after 6"));
}

TEST_F(Journal, ExitWhileTheAgentIsDownFollowsTheAgentsCrash) {
  for (const HostId host : {6, 1}) {  // the second is a writer
    kill_agent(host);
    run_for(1s);
    kill_rank(host, SIGSEGV);
    start_host(host);
    run_for(2s);
  }
  read_journal();
  EXPECT_THAT(list_failures(), ElementsAre("n6", "n6/w", "n1", "n1/w"));
}

TEST_F(Journal, HangBeforeTheRestartedAgentRejoinsIsDatedOnTheClusterClock) {
  kill_rank(8, SIGSEGV);
  run_for(1s);
  const UndoFault reconnect = restart_unplugged_agent(6);
  run_for(3s);
  const std::int64_t first_hang_time_us = get_cluster_time_us(0) + 1'000'000;
  table::WorkerSharedState& state = start_promise(6);
  run_for(1500ms);
  state.mark_progress();  // no other node learns of the first hang
  run_for(1500ms);
  reconnect();
  run_for(5s);
  for (const std::vector<HostId>& hosts : {std::vector<HostId>{0, 6}, {6, 0}}) {
    read_journal(hosts);
    ASSERT_THAT(list_failures(), ElementsAre("n8/w", "n6", "n6/w", "n6/w"));
    const why::Failure& hang = history.failures[2];
    EXPECT_NEAR(hang.time_us, first_hang_time_us, 100'000);
    EXPECT_NEAR(history.find_recovery_time(hang).value_or(0) - hang.time_us, 500'000, 100'000);
    EXPECT_NEAR(history.failures[3].time_us - hang.time_us, 1'500'000, 100'000);
  }
  read_journal({0});
  EXPECT_THAT(list_failures(), ElementsAre("n8/w", "n6", "n6/w"));
}

TEST_F(Journal, HangKeepsItsTimeWhenTheAgentRestarts) {
  kill_rank(8, SIGSEGV);
  start_promise(6);
  run_for(2s);
  const UndoFault reconnect = restart_unplugged_agent(6);
  run_for(1s);
  reconnect();
  run_for(5s);
  for (const std::vector<HostId>& hosts : {std::vector<HostId>{0, 6}, {6, 0}}) {
    read_journal(hosts);
    EXPECT_THAT(list_failures(), ElementsAre("n8/w", "n6/w", "n6"));
  }
}

TEST_F(Journal, EpochsAreRecordedOnce) {
  for (const HostId host : list_hosts(0, kHostCount))
    send_request(host, local::GetEpoch{.worker = workers.at(host).member.instance});
  run_for(3s);
  kill_rank(3, SIGKILL);
  run_for(2s);
  read_journal();
  ASSERT_EQ(history.epochs.size(), 2U);
  EXPECT_EQ(history.epochs[0].member_count, kHostCount);
  ASSERT_EQ(summary.rows.size(), 1U);
  EXPECT_EQ(summary.rows[0].text, "epoch 2 of g, with 9 members");
}

TEST_F(Journal, StderrIsKeptForTheEarliestFailuresOfTheOwner) {
  for (const HostId host : {9, 8, 7, 6, 5, 4, 3, 2, 1, 0}) {
    kill_rank(host, SIGABRT);
    report_stderr(host, std::format("output {}\n", host), /*uid=*/host == 8 ? 1000 : 0);
    run_for(5ms);
  }
  run_for(1s);
  read_journal({1});
  EXPECT_THAT(summary.stderr_lines, ElementsAre("output 9"));
  Names texts;
  texts.reserve(history.failures.size());
  for (const why::Failure& failure : history.failures)
    texts.emplace_back(history.get_stderr(failure));
  EXPECT_THAT(texts, ElementsAre("output 9\n", "", "output 7\n", "output 6\n", "output 5\n",
                                 "output 4\n", "output 3\n", "output 2\n", "", ""));
}

}  // namespace
}  // namespace rollcall::sim
