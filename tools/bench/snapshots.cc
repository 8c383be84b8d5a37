// Measures how long the agreement log blocks the agent's loop, by the number of workers in it.

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <format>
#include <print>
#include <thread>
#include <utility>

#include "membership/consensus/log_store.h"
#include "membership/host/agreement_files.h"
#include "membership/services/groups/state/replicated_state.h"

namespace {

using namespace rollcall;
using namespace rollcall::agreement;

constexpr std::uint32_t kWorkersPerNode = 10;

struct NullDependencies final : agent::Log, consensus::DurableFile {
  void write_line(agent::LogCategory /*category*/, std::string_view text) override {
    std::println(stderr, "{}", text);
  }
  std::expected<Bytes, std::string> read_record() override { return {}; }
  void start_write(Bytes /*bytes*/) override {}
};

// The calling thread's CPU time, which other load does not inflate.
double measure_ms(const auto& action) {
  const auto read_ms = [] {
    timespec time{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return double(time.tv_sec) * 1e3 + double(time.tv_nsec) / 1e6;
  };
  const double start_ms = read_ms();
  action();
  return read_ms() - start_ms;
}

std::ptrdiff_t count_threads() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
}

Command make_joins(std::uint32_t node) {
  NodeCommands joins{NodeId((node + 1) * 0x9e3779b97f4a7c15), std::format("node{:05}", node),
                     "198.18.100.100:7950"};
  for (std::uint32_t rank = node * kWorkersPerNode; rank < (node + 1) * kWorkersPerNode; ++rank) {
    // Two groups, since one has fewer ranks than the log has workers.
    joins.commands.emplace_back(JoinGroup{.instance = (rank + 1) * 0x9e3779b97f4a7c15,
                                          .group = rank % 2 == 0 ? "even" : "odd",
                                          .name = std::format("worker.{}", rank),
                                          .rank = rank / 2});
  }
  return joins;
}

void print_row(std::uint32_t worker_count) {
  const std::string path =
      std::filesystem::temp_directory_path() / std::format("rollcall-snapshots-{}", ::getpid());
  NullDependencies dependencies;
  groups::FileCheckpoint checkpoint(path, dependencies);
  groups::ReplicatedState state;
  consensus::LogStore log({.entropy = 2}, checkpoint, dependencies, state);
  const Term term{Ballot{1}};
  log.install_snapshot({{term, kInitialIndex}});
  const auto commit_command = [&](const Command& command) {
    const Entry entry{term, encode_commands({command})};
    return measure_ms([&] {
      log.merge_entries(log.get_last_index(), {&entry, 1});
      log.commit_entries(log.get_last_index());
    });
  };
  for (std::uint32_t node = 0; node < worker_count / kWorkersPerNode; ++node)
    commit_command(make_joins(node));
  // The joins arrived much faster than a cluster's can.
  do {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  } while (count_threads() > 1);
  commit_command(OpenRound{"even"});
  const double first_epoch_ms =
      commit_command(FormGroup{"even"}) + commit_command(FormGroup{"odd"});
  Snapshot snapshot;
  const double encode_ms = measure_ms([&] { snapshot = log.make_snapshot(); });
  groups::ReplicatedState restored;
  const double decode_ms = measure_ms([&] { restored.restore_snapshot(snapshot); });

  // Appends until the checkpoint has been compacted twice: fast, and while a compaction runs, at
  // the 40 KB/s of continuous agree rounds.
  double append_ms = 0;
  std::uintmax_t file_bytes = 0;
  for (int compaction_count = 0; compaction_count < 2;) {
    append_ms = std::max(append_ms, commit_command(DecideRound{std::string(4096, 'g')}));
    if (count_threads() > 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    const std::uintmax_t previous_bytes =
        std::exchange(file_bytes, std::filesystem::file_size(path));
    if (file_bytes < previous_bytes) ++compaction_count;
  }
  std::println("| {} | {:.1f} | {:.1f} | {:.1f} | {:.1f} | {:.1f} |", worker_count,
               double(snapshot.state.size()) / 1e6, append_ms, encode_ms, decode_ms,
               first_epoch_ms);
  std::filesystem::remove(path);
}

}  // namespace

int main() {
  std::println(
      "| workers | snapshot, MB | longest append, with compactions, ms | encode for a peer, ms | "
      "decode, ms | first epoch, ms |\n|---|---|---|---|---|---|");
  for (const std::uint32_t worker_count : {1000, 10'000, 100'000, 500'000}) print_row(worker_count);
}
