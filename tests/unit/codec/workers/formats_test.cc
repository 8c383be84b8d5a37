#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <thread>

#include "codec/table/reader.h"
#include "codec/workers/page.h"
#include "transport/local/table_writer.h"

namespace rollcall {
namespace {

using workers::Page;
using workers::WorkerRecord;

WorkerRecord generate_record() {
  using rc::gen::arbitrary;
  if (*rc::gen::inRange(0, 8) == 7) return WorkerRecord::make_stub(*arbitrary<std::uint64_t>());
  WorkerRecord record{
      .instance = *arbitrary<std::uint64_t>(),
      .epid = *arbitrary<std::uint64_t>(),
      .name = "w" + *arbitrary<std::string>(),
      .profile = std::make_shared<const workers::Profile>(workers::Profile{
          .group = *rc::gen::element<std::string>("", "g"),
          .launch_timeout_ms = *rc::gen::element(0U, ~0U),
          .tags = pack_tags(*rc::gen::element(Tags{}, Tags{{"a", ""}, {"b", "c"}}))}),
      .pid = *arbitrary<std::uint32_t>()};
  if (*arbitrary<bool>()) record.rank = Rank(*rc::gen::inRange(0U, workers::kMaxGroupSize));
  if (record.rank) record.rank_version = *arbitrary<std::uint32_t>();
  if (*arbitrary<bool>()) {
    if (*arbitrary<bool>()) record.status = {State::kFailed, Reason::kHung};
    record.mark_exited(
        workers::ExitStatus::from_code_or_signal(*arbitrary<std::uint8_t>(), std::nullopt));
    record.end_time_us = *arbitrary<std::uint64_t>();
    record.superseded = *arbitrary<bool>();
    if (*rc::gen::inRange(0, 4) == 3) return record.make_exit_stub();
  }
  return record;
}

RC_GTEST_PROP(Page, RoundTripsAndRemovalNeverIncreasesSize, ()) {
  Page page;
  page.records.resize(*rc::gen::inRange(1, 12));
  std::ranges::generate(page.records, generate_record);
  const Bytes bytes = encode_page(page);
  RC_ASSERT(workers::decode_page(bytes) == page);

  const auto position = page.records.begin() + *rc::gen::inRange(0, int(page.records.size()));
  *position = WorkerRecord::make_stub(position->instance);
  RC_ASSERT(encode_page(page).size() <= bytes.size());
  page.records.erase(position);
  RC_ASSERT(encode_page(page).size() <= bytes.size());
}

TEST(Page, LargestRecordFitsInASlotAndTruncationIsRejected) {
  WorkerRecord record{
      .instance = ~0ULL / 2,
      .epid = ~0ULL / 2,
      .end_time_us = ~0ULL / 2,
      .name = std::string(workers::kMaxWorkerNameBytes, 'n'),
      .profile = std::make_shared<const workers::Profile>(workers::Profile{
          std::string(workers::kMaxGroupBytes, 'g'), workers::kMaxGroupSize, ~0U,
          std::string(kMaxTagBytes, 't'), std::string(workers::kMaxDetailBytes, 'd')}),
      .pid = ~0U,
      .rank = Rank(workers::kMaxGroupSize - 1),
      .rank_version = ~0U};
  record.mark_exited({});
  const Bytes bytes = encode_page(Page{.records = {record}});
  EXPECT_LE(bytes.size(), kMaxSlotBytes);
  for (std::size_t size = encode_page(Page{}).size() + 1; size < bytes.size(); ++size) {
    EXPECT_FALSE(workers::decode_page(ByteView(bytes).first(size))) << size;
  }
}

TEST(Table, ReaderFindsStableKeysDuringRehash) {
  table::TableWriter writer;
  table::MemoryMapping memory(sizeof(table::Table));
  ASSERT_TRUE(memory.attach_memfd(writer.get_descriptor(), false));
  for (std::uint64_t i = 1; i <= 50; ++i) writer.set_value(table::make_key(i), i);

  std::atomic<bool> done = false;
  std::atomic<std::uint64_t> lookup_count = 0;
  std::uint64_t mismatch_count = 0;
  std::thread reader([&] {
    for (std::uint64_t i = 0; !done; ++i) {
      const std::uint64_t stable_key = i % 50 + 1;
      mismatch_count += lookup_value(memory.get_object<table::Table>().members,
                                     table::make_key(stable_key)) != stable_key
                            ? 1
                            : 0;
      ++lookup_count;
      lookup_count.notify_one();
    }
  });
  const std::uint64_t first_serial =
      table::MapLayout{writer.get_table().members.layout}.get_serial();
  for (std::uint64_t round = 1; round <= 30; ++round) {
    for (const std::uint64_t value : {7, 0}) {
      lookup_count.wait(lookup_count);  // the reader must run between the writes
      for (std::uint64_t i = 0; i < 5000; ++i)
        writer.set_value(table::make_key(round * 10'000 + i), value);
    }
  }
  done = true;
  reader.join();
  EXPECT_EQ(mismatch_count, 0U);
  EXPECT_GT(table::MapLayout{writer.get_table().members.layout}.get_serial() - first_serial, 100U);
  EXPECT_LT(table::MapLayout{writer.get_table().members.layout}.get_mask(), 1024U)
      << "it must shrink";
}

TEST(Table, RejectsWritableMappingAndUnsealedMemory) {
  const table::TableWriter writer;
  EXPECT_FALSE(
      table::MemoryMapping(sizeof(table::Table)).attach_memfd(writer.get_descriptor(), true));
  const int unsealed = ::memfd_create("unsealed", MFD_CLOEXEC);
  ASSERT_EQ(::ftruncate(unsealed, 64), 0);
  EXPECT_FALSE(table::MemoryMapping(64).attach_memfd(unsealed, true));
  ::close(unsealed);
}

TEST(Table, LeaseIsValidOnlyUntilExpiry) {
  const table::TableWriter writer;
  const auto is_lease_valid = [&](std::int64_t remaining_ns) {
    writer.get_table().lease_end_ns = table::read_lease_clock_ns() + remaining_ns;
    return is_current(writer.get_table());
  };
  EXPECT_TRUE(is_lease_valid(table::kLeaseNs));
  EXPECT_FALSE(is_lease_valid(-1));
  EXPECT_FALSE(is_lease_valid(100 * table::kLeaseNs)) << "the expiry is from a different clock";
  writer.get_table().isolated = true;
  EXPECT_FALSE(is_lease_valid(table::kLeaseNs));
}

}  // namespace
}  // namespace rollcall
