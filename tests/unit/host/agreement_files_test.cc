#include "membership/host/agreement_files.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "membership/consensus/log_store.h"
#include "membership/services/groups/state/replicated_state.h"

namespace rollcall::groups {
namespace {

using namespace agreement;

class FileCheckpointTest : public testing::Test, public agent::Log, public consensus::DurableFile {
 protected:
  ~FileCheckpointTest() override { std::filesystem::remove(path_); }

  void write_line(agent::LogCategory, std::string_view text) override { ADD_FAILURE() << text; }
  std::expected<Bytes, std::string> read_record() override { return {}; }
  void start_write(Bytes) override {}

  // Returns after a compaction in progress has been installed or dropped.
  void wait_for_compaction(const std::function<bool()>& is_finished) {
    for (const auto deadline = Instant::clock::now() + std::chrono::seconds(30); !is_finished();) {
      ASSERT_LT(Instant::clock::now(), deadline);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      checkpoint_.append_bytes({});
    }
  }

  std::string path_ = testing::TempDir() + "checkpoint-" + std::to_string(::getpid());
  FileCheckpoint checkpoint_{path_, *this};
};

TEST_F(FileCheckpointTest, CompactionKeepsLaterAppendsAndYieldsToReplacement) {
  for (const bool is_replaced : {false, true}) {
    checkpoint_.replace_contents(Bytes{1, 2, 3});
    std::promise<void> gate;
    ASSERT_TRUE(
        checkpoint_.start_compaction([opened = gate.get_future().share()](const Bytes& contents) {
          opened.wait();
          return Bytes{std::uint8_t(contents.size())};
        }));
    checkpoint_.append_bytes(Bytes{4});
    EXPECT_TRUE(checkpoint_.start_compaction({}));  // starts no second thread
    EXPECT_EQ(checkpoint_.read_contents(), (Bytes{1, 2, 3, 4}));
    if (is_replaced) checkpoint_.replace_contents(Bytes{8, 9});
    gate.set_value();
    bool has_seen_file = false;
    wait_for_compaction([&] {
      if (!is_replaced) return checkpoint_.read_contents().size() == 2;
      while (!has_seen_file) has_seen_file = std::filesystem::exists(path_ + ".compacted");
      return !std::filesystem::exists(path_ + ".compacted");
    });
    checkpoint_.append_bytes(Bytes{5});
    EXPECT_EQ(checkpoint_.read_contents(), is_replaced ? (Bytes{8, 9, 5}) : (Bytes{3, 4, 5}));
  }
}

TEST_F(FileCheckpointTest, LargeStateIsNotEncodedOnTheCallingThread) {
  struct CountingMachine : consensus::StateMachine {
    ReplicatedState state;
    mutable int save_count = 0;

    void apply_entry(LogPosition position, ByteView payload) override {
      state.apply_entry(position, payload);
    }
    bool restore_snapshot(const Snapshot& snapshot) override {
      return state.restore_snapshot(snapshot);
    }
    Bytes save_state() const override { return ++save_count, state.save_state(); }
    std::unique_ptr<StateMachine> create_empty() const override { return state.create_empty(); }
  } machine;
  const Term term{Ballot{1}};
  consensus::LogStore log({.entropy = 5}, checkpoint_, *this, machine);
  ASSERT_TRUE(log.install_snapshot({{term, kInitialIndex}}));
  const auto get_inode = [&] {
    struct stat status{};
    ::stat(path_.c_str(), &status);
    return status.st_ino;
  };
  const ino_t first_inode = get_inode();
  NodeCommands joins;
  for (std::uint32_t rank = 0; rank < 2000; ++rank)
    joins.commands.emplace_back(JoinGroup{rank + 1, 0, {}, "g", std::string(100, 'w'), rank});
  for (const Command& command : {Command(joins), Command(FormGroup{"g"})}) {
    const Entry entry{term, encode_commands({command})};
    log.merge_entries(log.get_last_index(), {&entry, 1});
    log.commit_entries(log.get_last_index());
  }
  wait_for_compaction([&] { return get_inode() != first_inode; });
  EXPECT_EQ(machine.save_count, 1);

  ReplicatedState restored;
  const consensus::LogStore restarted({}, checkpoint_, *this, restored);
  EXPECT_EQ(restarted.get_replica(), log.get_replica());
  EXPECT_EQ(restored.get().groups.at("g").epoch->members.size(), 2000U);
}

}  // namespace
}  // namespace rollcall::groups
