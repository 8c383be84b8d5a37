#include <gtest/gtest.h>

#include "codec/agreement/messages.h"
#include "codec/agreement/state.h"
#include "codec/agreement/stored.h"
#include "codec/serialization/serialization.h"

namespace rollcall::agreement {
namespace {

using serialization::deserialize_value;
using serialization::serialize_value;

constexpr Term kTerm{Ballot{70'000}, 2};
const Configuration kConfiguration{
    .position = {kTerm, LogIndex{5}},
    .cluster_id = 9,
    .voters = {{NodeId{1}, ReplicaId{7}, "a"}, {NodeId{2}, {}, "b"}}};

Message make_append(std::vector<Entry> entries) {
  return LogMessage{9, kTerm, ReplicaId{7},
                    AppendRequest{1, {kTerm, LogIndex{3}}, std::move(entries)}};
}

TEST(Serialization, IntegersAreVarints) {
  EXPECT_EQ(serialize_value(std::uint32_t{300}), (Bytes{0xac, 0x02}));
  EXPECT_EQ(deserialize_value<std::int64_t>(serialize_value(std::int64_t{-5})), -5);
}

TEST(Serialization, RejectsOverflowPaddingAndTrailingBytes) {
  EXPECT_FALSE(deserialize_value<std::uint8_t>(Bytes{0xac, 0x02}));
  EXPECT_FALSE(deserialize_value<bool>(Bytes{2}));
  EXPECT_FALSE(deserialize_value<Operation>(Bytes{5}));
  EXPECT_FALSE(deserialize_value<std::uint64_t>(Bytes{0x81, 0x00}));
  EXPECT_FALSE(
      deserialize_value<std::uint64_t>(Bytes{255, 255, 255, 255, 255, 255, 255, 255, 255, 2}));
  EXPECT_FALSE(deserialize_value<std::uint64_t>(Bytes{1, 1}));
}

TEST(Serialization, RejectsCountBeyondInputAndUnsortedKeys) {
  EXPECT_FALSE(deserialize_value<std::vector<Voter>>(serialize_value(~std::uint64_t{0})));
  EXPECT_FALSE(deserialize_value<std::string>(Bytes{3, 'a'}));
  using Map = std::map<std::uint32_t, bool>;
  EXPECT_TRUE(deserialize_value<Map>(Bytes{2, 4, 0, 5, 0}));
  EXPECT_FALSE(deserialize_value<Map>(Bytes{2, 5, 0, 5, 0}));
}

TEST(Messages, RoundTripAndRejectEveryTruncation) {
  const Bytes bytes = encode_message(make_append({{kTerm, Bytes{1, 2}}, {kTerm, kConfiguration}}));
  const auto request =
      std::get<AppendRequest>(std::get<LogMessage>(decode_message(bytes).value()).body);
  EXPECT_TRUE(std::get<Configuration>(request.entries.at(1).payload) == kConfiguration);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(decode_message(ByteView(bytes).first(size))) << size;
  }
}

TEST(Messages, RejectOtherVersionAndInconsistentEntries) {
  Bytes bytes = encode_message(VerdictQuery{});
  ++bytes.front();
  EXPECT_FALSE(decode_message(bytes));
  Configuration unsorted = kConfiguration;
  std::ranges::reverse(unsorted.voters);
  for (const std::vector<Entry>& entries :
       {std::vector<Entry>{{kTerm, kConfiguration}},  // at index 4
        {{kTerm}, {kTerm, unsorted}},
        {{{kTerm.ballot, 1}}},
        {{{kTerm.ballot, 3}}}}) {
    EXPECT_FALSE(decode_message(encode_message(make_append(entries))));
  }
}

TEST(Files, IgnoreTruncatedLastFrameAndRejectOtherDamage) {
  Bytes file = encode_file_header();
  append_frame(file, WorkerRecord{.instance = 1});
  const std::size_t first_size = file.size();
  append_frame(file, WorkerRecord{.instance = 2, .call = {.call_id = 3, .value = -4}});
  EXPECT_EQ(decode_file<WorkerRecord>(file)->back().call.value, -4);
  for (std::size_t size = first_size; size < file.size(); ++size) {
    EXPECT_EQ(decode_file<WorkerRecord>(ByteView(file).first(size)).value().size(), 1U);
  }
  for (std::uint8_t& byte : file) {
    byte ^= 0x40;
    EXPECT_FALSE(decode_file<WorkerRecord>(file));
    byte ^= 0x40;
  }
}

TEST(Snapshot, RejectsDanglingReferences) {
  const NodeScopedId id{NodeId{1}, 2};
  State state{.locks = {{"a", {.token = 1, .queue = {{3, id}}}}}};
  EXPECT_FALSE(decode_state(encode_state(state)));
  state.claims[id] = {"a", "n1/x", 3};
  EXPECT_TRUE(decode_state(encode_state(state)));
  state.groups["g"];
  state.participants[id] = {"g", Role::kMember};
  EXPECT_FALSE(decode_state(encode_state(state)));
}

}  // namespace
}  // namespace rollcall::agreement
