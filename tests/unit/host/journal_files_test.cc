// A journal's files: their format, rotation and retention, and which of them `rollcall why` reads.

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <format>
#include <thread>

#include "codec/journal/file_format.h"
#include "membership/host/journal/journal_directory.h"
#include "membership/host/journal/series_writer.h"
#include "membership/host/journal/threaded_store.h"
#include "tests/unit/host/temporary_directory.h"
#include "tools/rollcall/command_error.h"
#include "tools/rollcall/why/journal_reader.h"

namespace rollcall::journal {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Bytes encode_failure(const std::string& name, std::uint64_t time_us = 1) {
  Bytes frame;
  append_frame(frame, MemberRecord{.time_us = time_us,
                                   .type = local::EventType::kFailed,
                                   .kind = local::Kind::kWorker,
                                   .name = name,
                                   .instance = 1,
                                   .reason = Reason::kExited});
  return frame;
}

Bytes encode_join(const std::string& node, std::uint64_t generation) {
  Bytes frame;
  append_frame(frame, MemberRecord{.name = node, .instance = generation});
  return frame;
}

class JournalFiles : public TemporaryDirectoryTest {
 protected:
  // Each series is an hour newer than the previous one.
  fs::path write_series(const FileHeader& header, std::initializer_list<Bytes> batches) {
    SeriesWriter writer(directory);
    for (const Bytes& frames : batches) writer.append_frames(header, frames, true);
    fs::path path = directory / make_file_name(writer.get_series_name(), 0);
    fs::last_write_time(path, modified_at += 1h);
    return path;
  }
  std::vector<std::string> read_failures(const std::string& cluster = "") const {
    const why::History history = why::read_latest_job(directory, cluster);
    std::vector<std::string> names;
    names.reserve(history.failures.size());
    for (const why::Failure& failure : history.failures)
      names.emplace_back(history.get_name(failure));
    return names;
  }

  fs::file_time_type modified_at = fs::file_time_type::clock::now() - 100h;
};

TEST_F(JournalFiles, TornLastRecordIsSkipped) {
  const Bytes last = encode_failure("n/b", 2);
  const fs::path path = write_series({"c", "n", 1}, {encode_failure("n/a"), last});
  EXPECT_THAT(read_failures(), ElementsAre("n/a", "n/b"));
  for (std::size_t count = 0; count < last.size(); ++count) {
    fs::resize_file(path, fs::file_size(path) - 1);
    EXPECT_THAT(read_failures(), ElementsAre("n/a"));
  }
  fs::resize_file(path, fs::file_size(path) + 100);  // zeros, as after a power loss
  EXPECT_THAT(read_failures(), ElementsAre("n/a"));
  EXPECT_TRUE(why::read_latest_job(directory, "").is_complete);
}

TEST(JournalFormat, EveryBitOfAFrameIsChecked) {
  RecordVisitor visitor;
  Bytes frame = encode_failure("node/worker");
  ASSERT_EQ(decode_frames(frame, visitor), 0U);
  for (std::size_t bit = 0; bit < 8 * frame.size(); ++bit) {
    frame[bit / 8] ^= 1U << bit % 8;
    EXPECT_EQ(decode_frames(frame, visitor), frame.size()) << "bit " << bit;
    frame[bit / 8] ^= 1U << bit % 8;
  }
}

TEST_F(JournalFiles, NewerFormatIsAnErrorOnlyInTheJobToRead) {
  write_series({"old", "n", 1}, {encode_failure("n/a")});
  write_file("new.1.0.journal", "rcj\x02 anything");
  EXPECT_THAT([&] { read_failures(); },
              ThrowsMessage<cli::CommandError>(HasSubstr("has format version 2")));
  EXPECT_THAT(read_failures("old"), ElementsAre("n/a"));
}

TEST_F(JournalFiles, LatestJobIsTheWritersThatSawEachOther) {
  write_series({"c", "n1", 1}, {encode_join("n2", 2), encode_failure("n1/earlier_job")});
  write_series({"c", "n1", 11}, {encode_failure("n1/a", 1)});
  write_series({"c.", "n1", 31}, {encode_failure("n1/dot")});
  write_series({"c_", "n1", 41}, {encode_failure("n1/underscore")});
  write_series({"c", "n2", 12}, {encode_join("n1", 11), encode_failure("n1/b", 2)});
  write_series({"c", "n3", 13}, {encode_join("n2", 12), encode_failure("n1/b", 3)});
  EXPECT_THAT(read_failures(), ElementsAre("n1/a", "n1/b"));
  EXPECT_THAT(read_failures("c."), ElementsAre("n1/dot"));
  EXPECT_THAT([&] { read_failures("d"); },
              ThrowsMessage<cli::CommandError>(HasSubstr("has no journal of the cluster 'd'")));
}

TEST_F(JournalFiles, RotationKeepsTheFirstFailureAndWhatFollowed) {
  SeriesWriter writer(directory, {.max_file_bytes = 1, .max_file_count = 5});
  for (int index = 0; index < 10; ++index)
    writer.append_frames({"c", "n", 1}, encode_join("m", index), false);
  for (int index = 0; index < 20; ++index)
    writer.append_frames({"c", "n", 1}, encode_failure(std::format("n/{}", index), index), true);
  EXPECT_EQ(list_series(directory).at(0).files.size(), 5U);
  EXPECT_THAT(read_failures(), ElementsAre("n/0", "n/1", "n/18", "n/19"));
  EXPECT_FALSE(why::read_latest_job(directory, "").is_complete);
}

TEST_F(JournalFiles, WriterReplacesAFileThatWasRemoved) {
  SeriesWriter writer(directory / "new/journal");
  writer.append_frames({"c", "n", 1}, encode_failure("n/a"), true);
  writer.sync_file();
  fs::remove_all(directory / "new");
  const mode_t previous_mask = ::umask(0);
  writer.append_frames({"c", "n", 1}, encode_failure("n/b"), true);
  ::umask(previous_mask);
  const fs::path file = list_series(directory / "new/journal").at(0).files.at(1);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms(0600));
  EXPECT_EQ(fs::status(file.parent_path()).permissions(), fs::perms(0700));
  EXPECT_EQ(fs::status(directory / "new").permissions(), fs::perms(0700));
}

TEST_F(JournalFiles, WriterDoesNotAppendToAnotherUsersFile) {
  SeriesWriter writer(directory);
  writer.append_frames({"c", "n", 1}, encode_failure("n/a"), true);
  writer.sync_file();
  const fs::path path = directory / make_file_name(writer.get_series_name(), 0);
  if (::chown(path.c_str(), ::geteuid() + 1, -1) != 0) GTEST_SKIP() << "chown needs root";
  const auto size = fs::file_size(path);
  writer.append_frames({"c", "n", 1}, encode_failure("n/b"), true);
  EXPECT_EQ(fs::file_size(path), size);
}

TEST_F(JournalFiles, RetentionRemovesTheOldestSeriesAndNoOtherFile) {
  std::vector<fs::path> paths;
  for (std::uint64_t generation = 1; generation <= 6; ++generation)
    paths.push_back(write_series({"c", "n", generation}, {encode_failure("n/a")}));
  write_file("notes.journal", "");
  const auto count_after = [&](RetentionLimits limits) {
    limits.refresh_timeout = {};
    remove_old_series(directory, make_series_name({"c", "n", 6}), limits);
    return list_series(directory).size();
  };
  EXPECT_EQ(count_after({}), 6U);
  EXPECT_EQ(count_after({.max_age = 4h}), 5U);
  EXPECT_EQ(count_after({.max_series_count = 4}), 4U);
  EXPECT_EQ(count_after({.max_bytes = 2 * fs::file_size(paths.back())}), 2U);
  EXPECT_TRUE(fs::exists(paths[4]));
  EXPECT_EQ(count_after({.max_bytes = 0}), 1U);
  write_file("ledger.2024.1.journal", "another program's");
  count_after({.max_bytes = 0});
  EXPECT_TRUE(fs::exists(directory / "ledger.2024.1.journal"));
  EXPECT_TRUE(fs::exists(paths[5]) && fs::exists(directory / "notes.journal"));
}

TEST_F(JournalFiles, RetentionKeepsARefreshedSeriesWhichWhyDoesNotPrefer) {
  const auto get_series = [&](const std::string& cluster) {
    const std::vector<FileSeries> all_series = list_series(directory);
    const auto found =
        std::ranges::find(all_series, make_series_name({cluster, "n", 1}), &FileSeries::name);
    return found == all_series.end() ? FileSeries{} : *found;
  };
  const auto wait_until = [](const auto& condition) {
    const auto deadline = std::chrono::steady_clock::now() + 10s;
    while (!condition() && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(1ms);
    return condition();
  };
  ThreadedStore store(directory);
  store.append_frames({"quiet", "n", 1}, encode_failure("n/quiet"), true);
  ASSERT_TRUE(wait_until([&] { return get_series("quiet").byte_count > 0; }));
  write_series({"ended", "n", 1}, {encode_failure("n/ended")});
  const FileTime ended_at = get_series("ended").refreshed_at;
  const auto is_refreshed_after = [&](FileTime time) {
    store.refresh_files();
    return get_series("quiet").refreshed_at > time;
  };
  ASSERT_TRUE(wait_until([&] { return is_refreshed_after(ended_at + 20ms); }));
  SeriesWriter writer(directory);
  writer.append_frames({"new", "n", 1}, encode_failure("n/new"), true);
  const FileTime started_at = get_series("new").refreshed_at;
  ASSERT_TRUE(wait_until([&] { return is_refreshed_after(started_at); }));
  EXPECT_THAT(read_failures(), ElementsAre("n/new"));

  remove_old_series(directory, writer.get_series_name(), {.max_bytes = 0});
  EXPECT_EQ(list_series(directory).size(), 3U);
  remove_old_series(directory, writer.get_series_name(),
                    {.max_bytes = 0, .refresh_timeout = started_at - ended_at});
  EXPECT_EQ(get_series("quiet").files.size(), 1U);
  EXPECT_EQ(get_series("ended").files.size(), 0U);
}

}  // namespace
}  // namespace rollcall::journal
