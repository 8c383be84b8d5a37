#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "membership/messaging/broadcast_receiver.h"
#include "membership/messaging/end_of_stream_scheduler.h"
#include "tests/unit/services/fakes.h"

namespace rollcall::agent {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using Texts = std::vector<std::string>;

constexpr broadcast::StreamId kStream = 7;

struct Channel {
  void send_messages(int count, Duration interval = 20ms) {
    for (int i = 0; i < count; ++i) {
      advance_time(interval);
      ASSERT_TRUE(sender.can_send(now));
      sender.send_message(broadcast::UserMessage{"t", std::to_string(++sent_count)}, now);
    }
  }
  void advance_time(Duration duration) {
    now += duration;
    writer.current_time += duration;
    sender.run_timers(now);
    receiver.run_timers(now);
  }
  void deliver_payload(const Bytes& payload, Generation generation = Generation(1)) {
    receiver.receive_message({name, generation, true}, *broadcast::decode_broadcast(payload),
                             start_time, now);
  }
  void deliver_slots() {
    for (const auto& [slot, payload] : writer.slots) deliver_payload(payload);
  }

  const std::string name = "a";
  Instant now = Instant(1h);
  Duration start_time{};
  int sent_count = 0;
  Texts received;
  std::vector<broadcast::EndOfStream> closed_streams;
  FakeSlotWriter writer;
  BroadcastSender sender{writer, kStream};
  BroadcastReceiver receiver{
      {.on_message =
           [this](const std::string&, const broadcast::Content& content) {
             received.push_back(std::get<broadcast::UserMessage>(content).text);
           },
       .on_loss = [this](const std::string&) { received.emplace_back("gap"); },
       .on_stream_closed =
           [this](broadcast::EndOfStream marker) { closed_streams.push_back(std::move(marker)); }}};
};

Texts make_sequence(int first, int last, Texts prefix = {}) {
  for (int number = first; number <= last; ++number) prefix.push_back(std::to_string(number));
  return prefix;
}

RC_GTEST_PROP(Broadcast, DeliversOnceAndInOrderUnderReorderingAndDuplication, ()) {
  Channel channel;
  const int before = *rc::gen::inRange(0, 30);
  channel.send_messages(before);
  channel.start_time = channel.writer.current_time + 1ms;
  channel.send_messages(*rc::gen::inRange(0, 60));
  std::vector<Bytes> copies = channel.writer.history;
  copies.insert(copies.end(), channel.writer.history.begin(), channel.writer.history.end());
  std::ranges::shuffle(copies, std::minstd_rand(*rc::gen::inRange(1, 1'000'000)));
  for (const Bytes& copy : copies) channel.deliver_payload(copy);
  channel.advance_time(1h);
  const bool is_exact = channel.received == make_sequence(before + 1, channel.sent_count);
  RC_ASSERT(is_exact);
}

TEST(Broadcast, PartitionedNodeReceivesAllRetainedMessages) {
  Channel channel;
  channel.send_messages(broadcast::kBroadcastSlotCount);
  channel.advance_time(9min);
  channel.deliver_slots();
  EXPECT_EQ(channel.received, make_sequence(1, 1000));
}

TEST(Broadcast, OverwrittenMessagesProduceOneLeadingGap) {
  Channel channel;
  channel.send_messages(1500);
  channel.deliver_slots();
  EXPECT_EQ(channel.received, make_sequence(501, 1500, {"gap"}));
}

TEST(Broadcast, ExpiredMessagesProduceOneGapOnlyIfMissed) {
  Channel partitioned;
  Channel connected;
  for (Channel* channel : {&partitioned, &connected}) {
    channel->send_messages(20);
    if (channel == &connected) channel->deliver_slots();
    channel->advance_time(BroadcastSender::kMaxRetention);
    channel->deliver_slots();
    channel->advance_time(BroadcastReceiver::kShortReorderTimeout);
  }
  EXPECT_THAT(partitioned.received, ElementsAre("gap"));
  EXPECT_EQ(connected.received, make_sequence(1, 20));
}

TEST(Broadcast, MissingMessageTimesOutEarlyIfSenderFailsOrRestarts) {
  for (const bool replaced : {false, true}) {
    Channel channel;
    channel.send_messages(3);
    channel.deliver_payload(channel.writer.history[0]);
    channel.deliver_payload(channel.writer.history[2]);
    channel.advance_time(30s);
    EXPECT_THAT(channel.received, ElementsAre("1"));
    channel.receiver.on_sender_changed({channel.name, Generation(replaced ? 2 : 1), replaced},
                                       channel.now);
    if (!replaced) channel.advance_time(BroadcastReceiver::kShortReorderTimeout);
    EXPECT_THAT(channel.received, ElementsAre("1", "gap", "3"));
    EXPECT_EQ(channel.receiver.get_buffered_count(), 0U);
  }
}

TEST(Broadcast, NoDuplicatesAfterSenderRecoversOrRaisesGeneration) {
  Channel channel;
  channel.send_messages(2);
  channel.deliver_slots();
  channel.receiver.on_sender_dropped(channel.name);
  channel.advance_time(1min);
  channel.deliver_slots();
  channel.receiver.on_sender_changed({channel.name, Generation(2), true}, channel.now);
  channel.send_messages(1);
  for (const Bytes& payload : channel.writer.history)
    channel.deliver_payload(payload, Generation(2));
  EXPECT_EQ(channel.received, make_sequence(1, 3));
}

TEST(Broadcast, LateTimestampAdjustmentProducesGap) {
  Channel channel;
  channel.send_messages(2);
  channel.start_time = channel.writer.current_time;
  channel.deliver_slots();
  channel.writer.current_time += 1min;
  channel.sender.adjust_timestamps(channel.now);
  channel.deliver_slots();
  channel.advance_time(BroadcastReceiver::kShortReorderTimeout);
  EXPECT_THAT(channel.received, ElementsAre("2", "gap"));
}

TEST(Broadcast, ClockDriftDoesNotRewriteSlots) {
  Channel channel;
  channel.send_messages(1);
  channel.advance_time(5min);
  channel.writer.current_time += 290ms;
  channel.sender.adjust_timestamps(channel.now);
  EXPECT_EQ(channel.writer.history.size(), 1U);
}

TEST(Broadcast, EndOfStreamProducesOneGapOnlyIfMessagesWereMissed) {
  Channel source;
  source.send_messages(2);
  source.deliver_slots();
  source.receiver.on_sender_dropped(source.name);
  const broadcast::EndOfStream marker{"a", kStream, 2, source.writer.current_time};
  ASSERT_TRUE(source.closed_streams == std::vector{marker});

  const auto get_received = [&](std::size_t delivered_count, Duration start_time,
                                bool closes_first) {
    Channel reader{.start_time = start_time};
    for (std::size_t i = 0; i < delivered_count; ++i)
      reader.deliver_payload(source.writer.history[i]);
    if (closes_first) reader.receiver.on_sender_dropped(reader.name);
    for (int copy = 0; copy < 2; ++copy) reader.receiver.receive_end_of_stream(marker, start_time);
    reader.receiver.on_sender_dropped(reader.name);
    EXPECT_EQ(reader.closed_streams.size(), closes_first && delivered_count > 0 ? 1U : 0U);
    return reader.received;
  };
  for (const bool closes_first : {false, true}) {
    EXPECT_THAT(get_received(2, 0s, closes_first), ElementsAre("1", "2"));
    EXPECT_THAT(get_received(1, 0s, closes_first), ElementsAre("1", "gap"));
    EXPECT_THAT(get_received(0, 0s, closes_first), ElementsAre("gap"));
    EXPECT_THAT(get_received(0, 1s, closes_first), IsEmpty());
  }
}

TEST(Broadcast, ClosedStreamCountIsBounded) {
  Channel channel;
  for (broadcast::StreamId id = 0; id < 2 * BroadcastReceiver::kMaxClosedStreams; ++id) {
    channel.receiver.receive_end_of_stream({"a", id, 1, {}}, 1s);
  }
  EXPECT_EQ(channel.receiver.get_stream_count(), BroadcastReceiver::kMaxClosedStreams);
}

TEST(Broadcast, ReopenedStreamDoesNotEvictOtherClosedStreams) {
  Channel channel;
  channel.receiver.receive_end_of_stream({"b", kStream + 1, 1, {}}, 1s);
  channel.send_messages(1);
  for (std::size_t round = 0; round < BroadcastReceiver::kMaxClosedStreams; ++round) {
    channel.deliver_slots();
    channel.receiver.on_sender_dropped(channel.name);
  }
  EXPECT_EQ(channel.receiver.get_stream_count(), 2U);
}

TEST(EndOfStreamScheduler, ObeysRateLimitAndSuppressesDuplicates) {
  Channel channel;
  channel.send_messages(broadcast::kBroadcastSlotCount, 10us);
  channel.writer.history.clear();
  EndOfStreamScheduler scheduler(channel.sender, 1);
  const broadcast::EndOfStream longer{"b", 1, 5, {}};
  const broadcast::EndOfStream same{"c", 2, 5, {}};
  for (const broadcast::EndOfStream& marker : {longer, same})
    scheduler.schedule_marker(marker, 3, channel.now);
  scheduler.on_marker_received({"b", 1, 4, {}});
  scheduler.on_marker_received(same);
  const Instant start = channel.now;
  for (int wakeup_count = 0; scheduler.get_next_deadline() != kNever; ++wakeup_count) {
    ASSERT_LT(wakeup_count, 100);
    channel.advance_time(scheduler.get_next_deadline() - channel.now);
    scheduler.run_timers(channel.now);
  }
  EXPECT_GT(channel.now - start, 9s);
  ASSERT_EQ(channel.writer.history.size(), 1U);
  EXPECT_TRUE(broadcast::decode_broadcast(channel.writer.history[0])->content ==
              broadcast::Content(longer));
}

TEST(Broadcast, BurstIsBatchedAndRateLimited) {
  Channel channel;
  channel.send_messages(broadcast::kBroadcastSlotCount, 10us);
  EXPECT_EQ(channel.writer.urgent_count, 64);
  EXPECT_FALSE(channel.sender.can_send(channel.now));
  channel.send_messages(1, BroadcastSender::kMinRetention);
}

}  // namespace
}  // namespace rollcall::agent
