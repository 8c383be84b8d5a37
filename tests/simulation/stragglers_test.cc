#include <format>
#include <ranges>
#include <set>

#include "codec/peer/message.h"
#include "codec/progress/messages.h"
#include "tests/simulation/agent_cluster.h"

namespace rollcall::sim {
namespace {

using Lines = std::vector<std::string>;

constexpr Duration kPromise = 800ms;
constexpr Duration kDeadline = kPromise * 5 / 4;

// One group, whose rank R runs on host R modulo `host_count`. One more agent has no worker.
class Job : public AgentCluster {
 public:
  Job(HostId host_count, std::uint32_t rank_count, std::uint32_t missing_count = 0)
      : AgentCluster(host_count + 1), observer_(host_count) {
    for (std::uint32_t rank = 0; rank < rank_count; ++rank) {
      const HostId host = rank % host_count;
      const std::uint32_t pid = get_context().hosts[host].start_process();
      ranks_.push_back({host, pid, &get_context().hosts[host].shared_states[pid]});
      Client& client = connect_client(host, pid);
      client.send_request(local::RegisterWorker{.name = std::format("r{}", rank),
                                                .group = "g",
                                                .rank = Rank(rank),
                                                .group_size = rank_count + missing_count,
                                                .launch_timeout = 5s});
      client.send_request(local::UpdateWorker{});  // starts the sampling
    }
    run_for(500ms);
    set_promise(kPromise);
    take_events(observer_);
  }

  void set_promise(Duration promise) {
    for (const Process& process : ranks_) process.state->promise_ms = promise / 1ms;
  }
  void set_position(std::uint32_t rank, std::uint64_t step, bool is_waiting) {
    ranks_[rank].state->set_step(step);
    ranks_[rank].state->set_waiting(is_waiting);
  }
  void wait_all_except(std::uint64_t step, std::optional<std::uint32_t> straggler = {}) {
    for (std::uint32_t rank = 0; rank < ranks_.size(); ++rank)
      set_position(rank, step, rank != straggler);
  }
  void kill_rank(std::uint32_t rank) {
    get_context().end_process(ranks_[rank].host, ranks_[rank].pid,
                              {workers::ExitStatus::Kind::kSignal, 9});
  }

  // Runs for `duration`, in which `busy_rank` makes progress. Returns the ranks that became hung.
  std::vector<std::uint32_t> find_hung_ranks(Duration duration,
                                             std::optional<std::uint32_t> busy_rank = {}) {
    for (const Instant end = get_now() + duration; get_now() < end; run_for(10ms)) {
      if (busy_rank) ranks_[*busy_rank].state->mark_progress();
    }
    std::vector<std::uint32_t> hung_ranks;
    for (const local::Event& event : take_events(observer_)) {
      if (event.type == local::EventType::kFailed && event.member->status.reason == Reason::kHung)
        hung_ranks.push_back(*event.member->rank);
    }
    std::ranges::sort(hung_ranks);
    return hung_ranks;
  }

  local::GroupProgress list_stragglers(std::uint32_t limit = 0, Duration timeout = 10ms) {
    Client& client = connect_client(observer_);
    client.post_request(local::ListStragglers{.limit = limit});
    run_for(timeout);
    const std::vector<local::Response> responses = client.take_responses();
    EXPECT_EQ(responses.size(), 2);
    return std::get<local::GroupProgress>(responses.at(0));
  }
  std::uint64_t get_unicast_count() { return get_context().unicast_count; }

 private:
  struct Process {
    HostId host;
    std::uint32_t pid;
    table::WorkerSharedState* state;
  };

  HostId observer_;
  std::vector<Process> ranks_;
};

Lines format_stragglers(const local::GroupProgress& progress) {
  Lines lines;
  for (const auto& [member, step, is_waiting] : progress.stragglers)
    lines.push_back(std::format("{} {}{}", member.name, step, is_waiting ? " waiting" : ""));
  return lines;
}

TEST(Stragglers, OnlyTheRankThatStopsBeforeACollectiveIsHung) {
  for (const std::uint64_t last_step : {6, 7}) {
    Job job(4, 16);
    job.wait_all_except(7, 9);
    job.set_position(9, last_step, false);
    EXPECT_THAT(job.find_hung_ranks(kPromise), IsEmpty());
    EXPECT_THAT(job.find_hung_ranks(kDeadline - kPromise), ElementsAre(9));
    EXPECT_THAT(job.find_hung_ranks(5 * kPromise), IsEmpty());
  }
}

TEST(Stragglers, StepsSendNothingWhilePromisesAreKept) {
  Job job(4, 8);
  for (std::uint64_t step = 1; step < 5; ++step) {
    job.wait_all_except(step);
    EXPECT_THAT(job.find_hung_ranks(kPromise * 3 / 4), IsEmpty());
  }
  EXPECT_EQ(job.get_unicast_count(), 0);
}

TEST(Stragglers, DeadlockIsReportedAndThenSendsNothing) {
  Job job(2, 4);
  job.wait_all_except(3);
  EXPECT_THAT(job.find_hung_ranks(kPromise), IsEmpty());
  EXPECT_THAT(job.find_hung_ranks(kDeadline - kPromise), ElementsAre(0, 1, 2, 3));
  const std::uint64_t unicast_count = job.get_unicast_count();
  job.run_for(3 * kPromise);
  EXPECT_EQ(job.get_unicast_count(), unicast_count);
}

TEST(Stragglers, RankThatIsStuckInAnEarlierWaitIsHungAlone) {
  Job job(2, 4);
  job.wait_all_except(3);
  job.set_position(1, 2, true);
  EXPECT_THAT(job.find_hung_ranks(kDeadline), ElementsAre(1));
  EXPECT_THAT(job.find_hung_ranks(3 * kPromise), IsEmpty());
}

TEST(Stragglers, CollectiveGetsAWholePromiseAfterASlowRankArrives) {
  for (const Duration delay : {kPromise * 9 / 10, kPromise * 39 / 10}) {
    Job job(2, 3);
    job.wait_all_except(1, 1);
    EXPECT_THAT(job.find_hung_ranks(delay, 1), IsEmpty());
    job.set_position(1, 1, true);
    EXPECT_THAT(job.find_hung_ranks(kPromise), IsEmpty());
    EXPECT_THAT(job.find_hung_ranks(kDeadline - kPromise), ElementsAre(0, 1, 2));
  }
}

TEST(Stragglers, WaiterGetsAWholePromiseAfterASlowRankPassesIt) {
  Job job(2, 2);
  job.wait_all_except(1, 1);
  EXPECT_THAT(job.find_hung_ranks(kPromise * 19 / 10, 1), IsEmpty());
  job.set_position(1, 2, false);
  EXPECT_THAT(job.find_hung_ranks(kPromise, 1), IsEmpty());
  EXPECT_THAT(job.find_hung_ranks(kDeadline, 1), ElementsAre(0));
}

TEST(Stragglers, WaitForADeadRankEndsAPromiseAfterItsDeath) {
  Job job(2, 3);
  job.wait_all_except(1, 1);
  EXPECT_THAT(job.find_hung_ranks(kPromise * 9 / 10), IsEmpty());
  job.kill_rank(1);
  EXPECT_THAT(job.find_hung_ranks(kPromise), IsEmpty());
  EXPECT_THAT(job.find_hung_ranks(kDeadline - kPromise), ElementsAre(0, 2));
}

TEST(Stragglers, WaitForASilentHostLastsUntilItsVerdict) {
  for (const HostId silent_host : {0, 1, 2}) {  // one of them is the root
    Job job(3, 3);
    job.wait_all_except(1, silent_host);
    job.run_for(kPromise * 9 / 10);
    job.power_off(silent_host);
    EXPECT_THAT(job.find_hung_ranks(job.get_timers().fail_after + kPromise), IsEmpty());
    EXPECT_EQ(job.find_hung_ranks(2 * kPromise).size(), 2);
  }
}

TEST(Stragglers, WaitForAMissingRankLastsUntilItsLaunchFails) {
  Job job(2, 2, 1);
  job.wait_all_except(0);
  EXPECT_THAT(job.find_hung_ranks(5s), IsEmpty());
  EXPECT_THAT(job.find_hung_ranks(2 * kPromise), ElementsAre(0, 1));
}

TEST(Stragglers, HungRankThatTheGroupHasLeftBehindHidesNoDeadlock) {
  Job job(2, 3);
  job.wait_all_except(1, 1);
  EXPECT_THAT(job.find_hung_ranks(kDeadline), ElementsAre(1));
  for (const std::uint64_t step : {2, 3}) {
    for (const std::uint32_t rank : {0, 2}) job.set_position(rank, step, true);
    job.run_for(100ms);
  }
  EXPECT_THAT(job.find_hung_ranks(kDeadline), ElementsAre(0, 2));
}

TEST(Stragglers, TrafficGrowsWithTheNodesAndNotWithTheWorkers) {
  constexpr HostId kHostCount = 40;  // the tree has several levels
  Job job(kHostCount, 10 * kHostCount);
  job.wait_all_except(1, 123);
  EXPECT_THAT(job.find_hung_ranks(4 * kDeadline), ElementsAre(123));
  // A round is two requests and two responses for each node, and at most as many acks.
  EXPECT_LE(job.get_unicast_count(), 4 * 8 * kHostCount);
  EXPECT_THAT(format_stragglers(job.list_stragglers()), ElementsAre("n3/r123 1"));
}

// Each new pair of hosts costs an ARP broadcast, and a lost one delays its packets for a second.
TEST(Stragglers, ListUsesThePathsThatTheProbesKeepResolved) {
  constexpr HostId kHostCount = 40;
  Job job(kHostCount, kHostCount);
  job.wait_all_except(1, 7);
  std::set<std::pair<HostId, HostId>> paths;
  job.get_context().packet_tap = [&](HostId from, HostId to, ByteView) {
    paths.insert(std::minmax(from, to));
  };
  job.set_promise({});
  job.run_for(20s);
  const std::size_t resolved_count = paths.size();
  EXPECT_THAT(format_stragglers(job.list_stragglers()), ElementsAre("n7/r7 1"));
  // The observer is not in the group: it asks the root, and is some nodes' finger.
  EXPECT_LE(paths.size() - resolved_count, 3);

  const HostId root = std::ranges::min(
      std::views::iota(HostId{0}, kHostCount), {},
      [](HostId host) { return peer::hash_to_position(std::format("n{}", host)); });
  const std::size_t previous_count = paths.size();
  const Cluster::UndoFault unblock = job.block_path(kHostCount, root);
  job.connect_client(kHostCount).post_request(local::ListStragglers{});
  job.undo_after(100ms, unblock);
  job.run_for(200ms);
  EXPECT_EQ(paths.size(), previous_count) << "a short delay must cause no relay";
  job.block_path(kHostCount, root);
  EXPECT_TRUE(job.list_stragglers(0, 300ms).is_complete);
}

TEST(Stragglers, ListHasTheFurthestBehindFirst) {
  Job job(3, 5);
  job.wait_all_except(9, 4);
  job.set_position(1, 8, true);
  job.set_position(2, 5, false);
  const local::GroupProgress all = job.list_stragglers();
  EXPECT_THAT(format_stragglers(all), ElementsAre("n2/r2 5", "n1/r1 8 waiting", "n1/r4 9"));
  EXPECT_THAT(all.waiting_ranks, ElementsAre(0, 1, 3));
  EXPECT_EQ(all.leading_step, 9);
  EXPECT_TRUE(all.is_complete);

  const local::GroupProgress first = job.list_stragglers(1);
  EXPECT_THAT(format_stragglers(first), ElementsAre("n2/r2 5"));
  EXPECT_EQ(first.straggler_count, 3);
  EXPECT_EQ(first.waiting_count, 3);
}

TEST(Stragglers, ListNamesANodeThatDoesNotRespond) {
  for (const HostId silent_host : {0, 1, 2}) {
    Job job(3, 3);
    job.pause_agent(silent_host);
    const local::GroupProgress progress = job.list_stragglers(0, 2s);
    EXPECT_FALSE(progress.is_complete);
    EXPECT_EQ(progress.worker_count, 2);
    EXPECT_THAT(progress.silent_nodes, ElementsAre(std::format("n{}", silent_host)));
  }
}

TEST(Stragglers, ResponseWithAnImpossibleTimeIsRejected) {
  for (const std::int64_t since_ms : {std::int64_t{5}, std::int64_t{-1}, std::int64_t{1} << 60}) {
    const progress::Message message =
        progress::SummaryResponse{{"g"}, {.hung_workers = {{.since_ms = since_ms}}}};
    EXPECT_EQ(progress::decode_message(encode_message(message)) == message, since_ms == 5);
  }
}

}  // namespace
}  // namespace rollcall::sim
