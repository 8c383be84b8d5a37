// Views at the size limits, and memory use after they expire.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/stat.h>

#include "tests/unit/services/workers/registry_fixture.h"

namespace rollcall::workers {
namespace {

using namespace std::chrono_literals;
using swim::Change;
using testing::HasSubstr;

constexpr std::uint32_t kRanksPerNode = 100;

// One group, on dedicated nodes.
struct Job {
  std::string group;
  std::uint32_t rank_count = 0;
  std::uint64_t first_epid = 1;
};

struct LargeView : testing::Test {
  LargeView() { local_node.records_events = false; }

  static NodeRecord make_node_record(const Job& job, std::uint32_t rank) {
    return {.name = job.group + std::to_string(rank / kRanksPerNode), .generation = Generation(1)};
  }

  // Applies a page for each node of `job`, after calling `editor` on each record.
  void publish_job(const Job& job, const std::function<void(WorkerRecord&)>& editor) {
    ++version;
    const auto profile = std::make_shared<const Profile>(
        Profile{.group = job.group, .group_size = job.rank_count, .launch_timeout_ms = 60'000});
    for (std::uint32_t first = 0; first < job.rank_count; first += kRanksPerNode) {
      const NodeRecord node = make_node_record(job, first);
      Page page;
      for (std::uint32_t rank = first; rank < std::min(first + kRanksPerNode, job.rank_count);
           ++rank) {
        editor(page.records.emplace_back(WorkerRecord{.instance = 1 + rank,
                                                      .epid = job.first_epid + rank,
                                                      .name = std::to_string(1'000'000 + rank),
                                                      .profile = profile,
                                                      .rank = Rank(rank)}));
      }
      local_node.view.apply_page(node.name, kSlot, version, std::move(page),
                                 local_node.get_cluster_time(), local_node.now);
    }
  }

  void notify_node_changes(const Job& job, Change change) {
    for (std::uint32_t rank = 0; rank < job.rank_count; rank += kRanksPerNode) {
      local_node.view.on_node_change(change, make_node_record(job, rank), local_node.now);
    }
  }

  void start_job(const Job& job) {
    notify_node_changes(job, Change::kJoined);
    publish_job(job, [](WorkerRecord&) {});
  }
  void end_job(const Job& job) {
    publish_job(job, [](WorkerRecord& record) {
      record.mark_exited(ExitStatus::from_code_or_signal(0, std::nullopt));
    });
  }
  void expire_job(const Job& job) {
    local_node.advance_time(kRetention);
    notify_node_changes(job, Change::kDropped);
    local_node.advance_time(kRetention + 1min);
  }

  // Empty if the registration succeeds.
  std::string get_register_error(const local::RegisterWorker& request = {}) {
    const local::Response response = local_node.try_register(++pid, request);
    const auto* refused = std::get_if<local::Refused>(&response);
    if (refused == nullptr) return "";
    EXPECT_EQ(refused->code, local::ErrorCode::kBusy);
    return refused->text;
  }

  [[nodiscard]] std::uint32_t count_ranks_in_state(State state, const Job& job) const {
    std::uint32_t count = 0;
    for (Rank rank; rank < job.rank_count; ++rank) {
      const table::Entry entry = lookup_compact_rank_entry(local_node.writer.get_table(),
                                                           table::make_group_key(job.group), rank);
      if (entry.has_flag(table::Entry::kPresent) && entry.state == state) ++count;
    }
    return count;
  }

  [[nodiscard]] std::size_t get_table_bytes() const {
    struct stat status{};
    EXPECT_EQ(::fstat(local_node.writer.get_descriptor(), &status), 0);
    return status.st_blocks * 512;
  }

  static std::size_t get_heap_bytes() {
    const struct mallinfo2 heap = ::mallinfo2();
    return heap.uordblks + heap.hblkhd;
  }

  static constexpr std::uint16_t kSlot = kForgottenSlot + 1;
  RegistryFixture local_node;
  std::uint32_t version = 0;
  pid_t pid = 0;
};

TEST_F(LargeView, FullClusterRejectsNewWorkerButAcceptsResumedWorker) {
  const Job job{"g", kMaxLiveInView - 1};
  start_job(job);
  const std::uint64_t last = local_node.register_worker(9999, {.epid = 1'000'000});
  EXPECT_EQ(count_ranks_in_state(State::kAlive, job), job.rank_count);
  EXPECT_EQ(check_epid(local_node.get_table(), 1'000'000), "alive");
  EXPECT_THAT(get_register_error(), HasSubstr("400000 in the cluster"));

  local_node.exit_process(last, 0);
  EXPECT_EQ(get_register_error(), "");
  EXPECT_EQ(get_register_error({.name = "of_the_last_agent", .instance = 7}), "");
  EXPECT_EQ(check_handle(local_node.get_table(), "a/of_the_last_agent", 7), "alive");
}

TEST_F(LargeView, FullTableRejectsWorkersReportsNoFalseFailureAndRefills) {
  const Job earlier{"earlier", 300'000};
  const Job job{"g", 200'000, 1'000'000};
  start_job(earlier);
  end_job(earlier);
  start_job(job);
  EXPECT_THAT(get_register_error(), HasSubstr("1350000 together"));
  local_node.advance_time(2min);
  EXPECT_EQ(check_rank(local_node.get_table(), 0), "alive");
  EXPECT_EQ(check_rank(local_node.get_table(), job.rank_count - 1), "unknown");
  EXPECT_EQ(count_ranks_in_state(State::kFailed, job), 0U);

  expire_job(earlier);
  EXPECT_EQ(count_ranks_in_state(State::kAlive, job), job.rank_count);
  EXPECT_EQ(check_epid(local_node.get_table(), job.first_epid + job.rank_count - 1), "alive");
  EXPECT_EQ(get_register_error({.group = "next", .rank = Rank(0), .group_size = 2}), "");
  EXPECT_EQ(check_rank(local_node.get_table(), 1, "next"), "missing");
}

TEST_F(LargeView, MemoryIsFreedAfterNodesAndWorkersExpire) {
  const std::size_t heap_before = get_heap_bytes();
  const std::size_t table_before = get_table_bytes();
  const Job job{"g", 100'000};
  start_job(job);
  for (int round = 0; round < 3000; ++round) {
    local_node.exit_process(local_node.register_worker(++pid, {.epid = 1'000'000U + round}), 0);
    local_node.registry.on_disconnect(pid, local_node.now);
  }
  EXPECT_GT(get_table_bytes(), 4'000'000U);
  end_job(job);
  expire_job(job);
  local_node.published_pages = std::vector<RegistryFixture::PublishedPage>();
  local_node.undelivered.clear();

  EXPECT_EQ(local_node.writer.size(), 1U) << "only the local node's entry remains";
  // Tolerances: each map's minimum region, and free blocks cached by the allocator.
  EXPECT_LE(get_table_bytes(), table_before + 2 * std::size_t(::sysconf(_SC_PAGESIZE)));
  EXPECT_LE(get_heap_bytes(), heap_before + 64'000);
  RecordProperty("heap_bytes_kept", int(get_heap_bytes() - heap_before));
}

}  // namespace
}  // namespace rollcall::workers
