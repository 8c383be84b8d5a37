// The contract that both rails offer the engine. PSM2 uses the real library and the real helper.

#include <algorithm>
#include <numeric>
#include <thread>

#include "tests/unit/transport/isolated_host.h"
#include "tools/bench/rails/rail_endpoint.h"

namespace rollcall::transport {
namespace {

using namespace std::chrono_literals;

struct Variant {
  const char* name;
  RailEndpoint::Options options;
};

class RailContract : public IsolatedHostTest, public testing::WithParamInterface<Variant> {
 protected:
  struct Node {
    std::unique_ptr<RailEndpoint> endpoint;
    std::vector<std::string> received;
    std::function<void(ByteView)> on_packet;
  };

  void open_node(Node& node) {
    node.endpoint =
        std::make_unique<RailEndpoint>(*loop, GetParam().options, [&node](ByteView packet) {
          EXPECT_EQ(reinterpret_cast<std::uintptr_t>(packet.data()) % 8, 0U);
          node.received.push_back(to_text(packet));
          if (node.on_packet) node.on_packet(packet);
        });
  }

  void connect_nodes(Node& from, Node& to, std::size_t count = 1) {
    ASSERT_TRUE(wait_until([&] { return from.endpoint->is_ready() && to.endpoint->is_ready(); }));
    ASSERT_TRUE(
        wait_until([&] { return from.endpoint->connect_peer(to.endpoint->get_address(), count); }));
  }

  void SetUp() override {
    open_node(a);
    open_node(b);
    connect_nodes(a, b);
  }

  static bool send_text(Node& from, Node& to, std::string_view text) {
    return from.endpoint->send_packet(to.endpoint->get_address(), to_bytes(text));
  }

  Node a;
  Node b;
  Node c;
};

TEST_P(RailContract, PacketsOfEverySizeArriveIntactOnceAndInOrder) {
  std::vector<std::string> sent;
  for (std::size_t size = 1; size <= kMaxDatagramBytes; ++size) {
    std::string& packet = sent.emplace_back(size, '\0');
    std::iota(packet.begin(), packet.end(), static_cast<char>(size));
    ASSERT_TRUE(wait_until(
        [&] { return sent.size() < b.received.size() + 64 && send_text(a, b, packet); }));
  }
  ASSERT_TRUE(wait_until([&] { return b.received.size() >= sent.size(); }));
  EXPECT_TRUE(b.received == sent);
  EXPECT_TRUE(a.received.empty());
}

TEST_P(RailContract, OnlyLoopAndDrainDeliverAndCallbacksMaySend) {
  connect_nodes(b, a);
  b.on_packet = [&](ByteView packet) { EXPECT_TRUE(send_text(b, a, "re: " + to_text(packet))); };
  ASSERT_TRUE(send_text(a, b, "hello"));
  EXPECT_TRUE(b.received.empty());
  for (int attempt_count = 0; b.received.empty() && attempt_count < 20'000; ++attempt_count) {
    std::this_thread::sleep_for(1ms);
    b.endpoint->drain_packets();
  }
  EXPECT_EQ(b.received, std::vector<std::string>{"hello"});
  ASSERT_TRUE(wait_until([&] { return !a.received.empty(); }));
  EXPECT_EQ(a.received, std::vector<std::string>{"re: hello"});
}

TEST_P(RailContract, FloodToDeadPeerBlocksNeitherSenderNorLivePeers) {
  open_node(c);
  connect_nodes(a, c, 2);
  const RailEndpoint::PeerAddress dead_address = b.endpoint->get_address();
  b.endpoint.reset();
  for (int round = 0; round < 50; ++round) {
    for (int i = 0; i < 100; ++i)
      a.endpoint->send_packet(dead_address, to_bytes(std::string(1000, 'x')));
    run_loop_for(1ms);
  }
  ASSERT_TRUE(send_text(a, c, "still here"));
  ASSERT_TRUE(wait_until([&] { return !c.received.empty(); }));
  EXPECT_EQ(c.received, std::vector<std::string>{"still here"});
}

TEST_P(RailContract, SlowReaderDropsPacketsAndThenRecovers) {
  const std::string filler(1000, 'x');
  for (int i = 0; i < 20'000; ++i) send_text(a, b, filler);
  ASSERT_TRUE(wait_until([&] {
    send_text(a, b, "again");
    return std::ranges::count(b.received, "again") > 0;
  }));
  EXPECT_LT(std::ranges::count(b.received, filler), 20'000);
  EXPECT_TRUE(std::ranges::all_of(
      b.received, [&](auto& packet) { return packet == filler || packet == "again"; }));
}

Psm2Options make_psm2_options(Psm2Polling polling) {
  return {.polling = polling, .helper_path = "tools/rollcall-psm2"};
}

INSTANTIATE_TEST_SUITE_P(
    Rails, RailContract,
    testing::Values(
        Variant{"Udp4", {.address = parse_ip("127.0.0.1")}},
        Variant{"Udp6", {.address = parse_ip("::1")}},
        Variant{"Psm2", {.rail = Rail::kPsm2, .psm2 = make_psm2_options(Psm2Polling::kAdaptive)}},
        Variant{"Psm2Busy", {.rail = Rail::kPsm2, .psm2 = make_psm2_options(Psm2Polling::kBusy)}}),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace rollcall::transport
