#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "membership/messaging/unicast_channel.h"

namespace rollcall::agent {
namespace {

using namespace std::chrono_literals;
using Position = UnicastChannel::Position;

// Nodes 1 to 3. Each step delivers the packets of the previous one, shuffled, a millisecond later.
class UnicastTest : public testing::Test {
 protected:
  struct Packet {
    Position sender = 0;
    Position target = 0;
    Bytes bytes;
  };
  struct Node final : UnicastChannel::Link {
    Node(UnicastTest& owner, Position position) : test(owner), self(position) {}
    void send_packet(Position peer, ByteView packet) override {
      test.packets_.push_back({self, peer, Bytes(std::from_range, packet)});
      ++test.packet_count_;
    }
    Generation get_generation(Position) const override { return Generation{1}; }
    Position pick_relay(Position peer) override { return 6 - self - peer; }

    UnicastTest& test;
    Position self;
    UnicastChannel channel{unicast::ChannelId::kAgreement, self, *this};
    std::vector<Bytes> received;
  };

  UnicastTest() {
    for (const Position position : {1, 2, 3}) nodes_.try_emplace(position, *this, position);
  }
  void run_for(Duration duration) {
    for (const Instant end = now_ + duration; now_ < end;) {
      now_ += 1ms;
      std::ranges::shuffle(packets_, random_);
      for (const Packet& packet : std::exchange(packets_, {})) {
        if (should_drop_(packet)) continue;
        Node& node = nodes_.at(packet.target);
        node.received.append_range(
            node.channel.receive_packet(packet.sender, packet.bytes, now_).messages);
      }
      for (auto& [position, node] : nodes_) node.channel.run_timers(now_);
    }
  }
  void send_message(const Bytes& message) { nodes_.at(1).channel.send_reliable(2, message, now_); }

  Instant now_{1h};
  std::mt19937 random_{1};
  std::function<bool(const Packet&)> should_drop_ = [](const Packet&) { return false; };
  std::vector<Packet> packets_;
  int packet_count_ = 0;
  std::map<Position, Node> nodes_;
};

TEST_F(UnicastTest, ReplyCarriesAckAndIdleChannelIsSilent) {
  send_message({1});
  run_for(1ms);
  nodes_.at(2).channel.send_reliable(1, Bytes{2}, now_);
  run_for(1s);
  EXPECT_EQ(packet_count_, 3);
  EXPECT_EQ(nodes_.at(1).channel.get_next_deadline(), kNever);
  EXPECT_EQ(nodes_.at(2).channel.get_next_deadline(), kNever);
}

TEST_F(UnicastTest, MessagesArriveOnceAndInOrderUnderLoss) {
  should_drop_ = [&](const Packet&) { return random_() % 100 < 30; };
  std::vector<Bytes> messages;
  for (const std::size_t size : {1, 1040, 1041, 7, 100'000, 2}) {
    std::ranges::generate(messages.emplace_back(size), std::ref(random_));
    send_message(messages.back());
  }
  run_for(3s);
  EXPECT_TRUE(nodes_.at(2).received == messages);
  EXPECT_EQ(nodes_.at(1).channel.get_queued_bytes(), 0U);
}

TEST_F(UnicastTest, BlockedPathIsRelayedInEitherDirection) {
  for (const Position blocked : {1, 2}) {
    should_drop_ = [=](const Packet& packet) {
      return packet.sender == blocked && packet.target != 3;
    };
    send_message({1});
    run_for(100ms);
    EXPECT_EQ(nodes_.at(2).received.size(), blocked);
    EXPECT_EQ(nodes_.at(1).channel.get_queued_bytes(), 0U);
  }
  EXPECT_TRUE(nodes_.at(3).received.empty());
}

TEST_F(UnicastTest, DiscardedMessageDoesNotBlockOrCorruptLaterOnes) {
  for (const auto discard : {&UnicastChannel::discard_messages, &UnicastChannel::remove_peer}) {
    send_message(Bytes(100'000));
    run_for(1ms);
    (nodes_.at(1).channel.*discard)(2);
    send_message({7});
    run_for(100ms);
    EXPECT_EQ(std::exchange(nodes_.at(2).received, {}), std::vector<Bytes>{{7}});
  }
}

TEST_F(UnicastTest, PacketOfAnotherChannelIsIgnored) {
  const auto receive_on = [this](unicast::ChannelId channel) {
    const Bytes packet = encode_segment(unicast::Segment{.channel = channel, .payload{1}});
    return nodes_.at(1).channel.receive_packet(2, packet, now_).messages.size();
  };
  EXPECT_EQ(receive_on(unicast::ChannelId::kStragglers), 0);
  EXPECT_EQ(receive_on(unicast::ChannelId::kAgreement), 1);
}

TEST_F(UnicastTest, MalformedPacketIsIgnored) {
  EXPECT_TRUE(nodes_.at(1).channel.receive_packet(2, Bytes{0x80}, now_).messages.empty());
  const Bytes impossible_backlog =
      encode_segment(unicast::Segment{{}, {}, 0, 1, 5, true, true, Bytes{1}});
  EXPECT_TRUE(nodes_.at(1).channel.receive_packet(2, impossible_backlog, now_).messages.empty());
}

}  // namespace
}  // namespace rollcall::agent
