#include "codec/peer/message.h"
#include "membership/services/nodes/node_service.h"
#include "membership/services/nodes/ping_service.h"
#include "tests/simulation/agent_cluster.h"

namespace rollcall::sim {
namespace {

using local::EventType;
using testing::AnyOf;
using testing::HasSubstr;
using Texts = std::vector<std::string>;

// Returns the messages and gaps sent to the subscriber of `host` since the last call.
Texts read_messages(AgentCluster& cluster, HostId host) {
  Texts received;
  for (const local::Event& event : cluster.take_events(host)) {
    if (event.type == EventType::kMessage) received.push_back(event.text);
    if (event.type == EventType::kGap) received.emplace_back("gap");
  }
  return received;
}

void send_message(AgentCluster& cluster, HostId host, const std::string& text) {
  EXPECT_TRUE(
      std::holds_alternative<local::Done>(cluster.send_request(host, local::Send{"topic", text})));
}

// Sends from host 1.
Texts send_messages(AgentCluster& cluster, int count, Duration interval) {
  Texts sent;
  for (int index = 0; index < count; ++index) {
    send_message(cluster, 1, sent.emplace_back(std::to_string(index)));
    cluster.run_for(interval);
  }
  return sent;
}

class SidecarClusterTest : public testing::TestWithParam<unsigned> {
 protected:
  void expect_messages_everywhere(const Texts& expected) {
    ASSERT_THAT(expected, Not(IsEmpty()));
    for (const HostId host : hosts) EXPECT_EQ(read_messages(cluster, host), expected) << host;
  }
  // Stops as soon as a host other than the sender has the first message.
  bool wait_for_first_receiver() {
    return cluster.run_until([&] { return cluster.count_events("message n1 0") > 1; }, 10s, 20us);
  }

  const std::vector<HostId> hosts = list_hosts(0, 2 + GetParam() * 5 % 14);
  AgentCluster cluster{HostId(hosts.size()), GetParam()};
};
INSTANTIATE_TEST_SUITE_P(Seed, SidecarClusterTest, testing::Range(0U, 10U));

TEST_P(SidecarClusterTest, DeliversEveryMessageOnceAndInOrderUnderLoss) {
  cluster.set_packet_loss(0.3);
  const Texts sent = send_messages(cluster, 150, GetParam() * 1ms);
  cluster.run_for(10s);
  expect_messages_everywhere(sent);
  EXPECT_EQ(cluster.count_events("failed"), 0);
}

TEST_P(SidecarClusterTest, DeliversMessagesSentBeforeLeaveUnderLoss) {
  cluster.set_packet_loss(0.3);
  const Texts sent = send_messages(cluster, 3, 0s);
  cluster.leave_cluster(1);
  cluster.run_for(10s);
  expect_messages_everywhere(sent);
  EXPECT_EQ(cluster.count_events("failed"), 0);
}

TEST_P(SidecarClusterTest, DeliversSameFinalMessagesOfCrashedNode) {
  cluster.set_packet_loss(0.3);
  send_messages(cluster, 3, 0s);
  ASSERT_TRUE(wait_for_first_receiver());
  cluster.power_off(1);
  cluster.run_for(30s);
  const Texts received = read_messages(cluster, 0);
  // A later message may have reached no node.
  EXPECT_THAT(received,
              AnyOf(Texts{"0"}, Texts{"0", "1"}, Texts{"0", "1", "2"}, Texts{"0", "gap", "2"}));
  for (const HostId host : list_hosts(2, hosts.size()))
    EXPECT_EQ(read_messages(cluster, host), received) << host;
}

TEST_P(SidecarClusterTest, RotatesKeyUnderLossWithoutFalseFailures) {
  cluster.set_packet_loss(0.3);
  const Key old_key = cluster.get_context().hosts[0].key_file.at(0);
  const Key key{2};
  Client& client = cluster.connect_client(0);
  using enum local::KeyAction;
  for (const local::KeyCommand& step : {local::KeyCommand{kAdd, key},
                                        {kUse, {}, compute_fingerprint(key)},
                                        {kRemove, {}, compute_fingerprint(old_key)}}) {
    ASSERT_TRUE(client.send_request(step).empty());
    cluster.run_for(step.timeout);
    const auto report = std::get<local::KeyReport>(client.take_responses().at(0));
    EXPECT_EQ(report.node_count, hosts.size());
    EXPECT_TRUE(report.unconfirmed.empty());
  }
  cluster.run_for(5s);
  EXPECT_EQ(cluster.count_events("failed"), 0);
  cluster.reboot_host(1);
  EXPECT_TRUE(cluster.assert_converges(10s)) << "the key file must have the new key";
  for (const HostId host : hosts) {
    EXPECT_EQ(cluster.get_status(host).keys, std::vector{compute_fingerprint(key)});
  }
}

TEST_P(SidecarClusterTest, ClusterShutdownDeliversMessagesWithinTwoSecondsUnderLoss) {
  cluster.set_packet_loss(0.3);
  const Texts sent = send_messages(cluster, 3, 0s);
  cluster.connect_client(1).send_request(local::Leave{.all = true});
  cluster.run_for(2s);
  for (const HostId host : hosts) {
    EXPECT_EQ(cluster.get_exit_status(host), 0) << host;
    Texts received;
    for (const local::Event& event : cluster.take_events(host)) {
      EXPECT_THAT(event.type, Not(AnyOf(EventType::kFailed, EventType::kGap))) << host;
      if (event.type == EventType::kMessage) received.push_back(event.text);
    }
    EXPECT_EQ(received, sent) << host;
  }
}

TEST_P(SidecarClusterTest, DeliversMessageOrGapWhenSenderRestartsUnderLoss) {
  cluster.set_packet_loss(0.3);
  send_messages(cluster, 1, 0s);
  ASSERT_TRUE(wait_for_first_receiver());
  cluster.reboot_host(1);
  cluster.run_for(30s);
  for (const HostId host : hosts) {
    if (host == 1) continue;
    EXPECT_THAT(read_messages(cluster, host), AnyOf(Texts{"0"}, Texts{"gap"})) << host;
  }
}

TEST_P(SidecarClusterTest, ReportsNoGapWhenSenderRestartsAfterFullDelivery) {
  for (int round = 0; round < 5; ++round) {
    expect_messages_everywhere(send_messages(cluster, 2, 1s));
    cluster.reboot_host(1);
    cluster.run_for(2s);
  }
  EXPECT_EQ(read_messages(cluster, 0), Texts{});
}

TEST(Sidecar, MessageFloodDoesNotDelayFailureDetection) {
  const auto measure_detection_time = [](bool is_flooded) {
    AgentCluster cluster(4);
    const Instant start = cluster.get_now();
    cluster.power_off(3);
    const auto is_detected = [&] {
      if (is_flooded) send_message(cluster, 1, std::string(local::kMaxTextBytes, 'x'));
      return cluster.get_checker().is_dead_in_all_views(3);
    };
    EXPECT_TRUE(cluster.run_until(is_detected, 1min, 4ms));
    return cluster.get_now() - start;
  };
  EXPECT_LE(measure_detection_time(true), measure_detection_time(false) + 100ms);
}

// Empty if the request was not refused.
std::string get_error_text(Client& client, const local::Request& request) {
  const std::vector<local::Response> responses = client.send_request(request);
  const auto* refused = responses.empty() ? nullptr : std::get_if<local::Refused>(responses.data());
  return refused == nullptr ? "" : refused->text;
}

TEST(Sidecar, RejectsRequestOverLimitAndReportsLimit) {
  AgentCluster cluster(2);
  Client& client = cluster.connect_client(0);
  const std::vector<std::pair<local::Request, std::string>> cases{
      {local::Send{std::string(65, 't'), ""}, "limit is 64"},
      {local::Send{"topic", std::string(961, 'x')}, "limit is 960"},
      {local::Send{"", "text"}, "needs a topic"},
      {local::ChangeTags{{{"k", std::string(510, 'v')}}}, "limit is 512"},
      {local::ChangeTags{{{"a=b", ""}}}, "is not a valid tag"},
      {local::Ping{61s}, "at most 1m"},
      {local::KeyCommand{.timeout = 601s}, "at most 10m"}};
  for (const auto& [request, fragment] : cases)
    EXPECT_THAT(get_error_text(client, request), HasSubstr(fragment));

  EXPECT_EQ(get_error_text(client, local::KeyCommand{}), "");
  EXPECT_THAT(get_error_text(client, local::KeyCommand{}), HasSubstr("in progress"));
  for (std::size_t round = 0; round < agent::PingService::kMaxRounds; ++round)
    EXPECT_TRUE(cluster.connect_client(0).send_request(local::Ping{}).empty());
  EXPECT_THAT(get_error_text(client, local::Ping{}), HasSubstr("too many pings"));
}

TEST(Sidecar, RateLimitsTagChanges) {
  Cluster cluster(1, 1);
  cluster.start_converged();
  Client client(*cluster.get_node(0));
  const auto change_tag = [&](int value) {
    return get_error_text(client, local::ChangeTags{{{"k", std::to_string(value)}}});
  };
  for (int value = 0; value < agent::NodeService::kTagChangeBurst; ++value)
    ASSERT_EQ(change_tag(value), "");
  EXPECT_THAT(change_tag(-1), HasSubstr("100 times a second"));
  cluster.run_for(11ms);
  EXPECT_EQ(change_tag(-1), "");
}

TEST(Sidecar, RejectsNodesOverLimitAndReportsViewFull) {
  constexpr std::size_t kMaxMembers = 131'072;
  // Not a ClusterFixture: its checker would reject the names, which are no hosts.
  Cluster cluster(1, 1);
  cluster.start_converged();
  std::map<peer::Position, std::string> names;  // insertion is fastest in ring order
  for (std::size_t index = 0; index < kMaxMembers + 10; ++index) {
    const std::string name = "gone" + std::to_string(index);
    names[peer::hash_to_position(name)] = name;
  }
  for (const auto& entry : names) {
    cluster.get_node(0)->call_engine([&](swim::Engine& engine, Instant now) {
      engine.preload_members({{.name = entry.second, .status = {State::kLeft}}}, now);
    });
  }
  std::string last_warning;
  cluster.get_context().event_logger = [&](HostId, const std::string& event) {
    if (event.starts_with("warning")) last_warning = event;
  };
  cluster.run_for(6s);
  const local::StatusReport status = cluster.get_node(0)->collect_status().report;
  EXPECT_EQ(status.nodes[std::size_t(State::kLeft)], kMaxMembers - 1);
  EXPECT_EQ(std::ranges::count(status.problems, "view-full", &local::Problem::kind), 1);
  EXPECT_THAT(last_warning, HasSubstr("limit of 131072 nodes"));
}

TEST(Sidecar, IgnoresShutdownRequestSentBeforeItsStart) {
  AgentCluster cluster(3, 1, 1);
  cluster.partition_hosts({2});  // forces retransmission of the ShutdownRequest
  cluster.connect_client(0).send_request(local::Leave{.all = true});
  cluster.run_for(100ms);
  cluster.add_agent(3);
  cluster.run_for(5s);
  EXPECT_EQ(cluster.get_exit_status(1), 0);
  EXPECT_THAT(cluster.get_events(3), Contains("left n0"));
  EXPECT_FALSE(cluster.get_exit_status(3));
}

TEST(Sidecar, DeliversMessageSentBeforeJoinToAgentsRunningAtSendTime) {
  AgentCluster cluster(1, 1, 3);
  cluster.add_agent(1);
  cluster.run_for(5s);
  cluster.add_agent(2);
  send_message(cluster, 2, "at once");
  cluster.run_for(5s);
  for (const HostId host : {0, 1, 2}) EXPECT_EQ(read_messages(cluster, host), Texts{"at once"});
  cluster.add_agent(3);
  cluster.run_for(5s);
  EXPECT_TRUE(cluster.is_converged());
  EXPECT_EQ(read_messages(cluster, 3), Texts{});
}

TEST(Sidecar, ReceivesMessagesOfSenderThatLeftDuringPartition) {
  for (const Duration outage : {1s, 5s, 60s}) {
    AgentCluster cluster(4);
    const auto heal = cluster.partition_hosts({2});
    send_messages(cluster, 1, 100ms);
    cluster.leave_cluster(1);
    cluster.undo_after(outage, heal);
    cluster.run_for(1min);
    EXPECT_EQ(read_messages(cluster, 2), Texts{"0"}) << outage.count();
  }
}

TEST(Sidecar, RecoversMessagesWithinRetentionAndReportsGapAfterIt) {
  for (const auto& [outage, expected] : {std::pair{9min, "0"}, {11min, "gap"}}) {
    AgentCluster cluster(3);
    const auto heal = cluster.partition_hosts({2});
    send_messages(cluster, 1, outage);
    heal();
    cluster.run_for(1min);
    EXPECT_EQ(read_messages(cluster, 2), Texts{expected});
  }
}

TEST(Sidecar, ReportsGapIfSenderSlotsWereDroppedDuringPartition) {
  using Termination = std::function<void(AgentCluster&)>;
  const Termination leave = [](AgentCluster& cluster) {
    cluster.leave_cluster(1);
    cluster.run_for(1s);
  };
  const std::map<std::string, Termination> terminations{
      {"restarted", [](AgentCluster& cluster) { cluster.reboot_host(1); }},
      {"all restarted in turn",
       [](AgentCluster& cluster) {
         for (const HostId host : {3, 0, 1, 3, 0}) {
           cluster.reboot_host(host);
           cluster.run_for(2s);
         }
       }},
      {"forgotten",
       [&](AgentCluster& cluster) {
         leave(cluster);
         cluster.send_request(0, local::Forget{"n1"});
       }},
      {"expired", [&](AgentCluster& cluster) {
         leave(cluster);
         cluster.run_for(11min);
       }}};
  for (const auto& [name, terminate_sender] : terminations) {
    AgentCluster cluster(4);
    const auto heal = cluster.partition_hosts({2});
    send_messages(cluster, 1, 100ms);
    terminate_sender(cluster);
    cluster.run_for(5s);
    EXPECT_THAT(read_messages(cluster, 3), Not(Contains("gap"))) << name;
    heal();
    cluster.run_for(10s);
    EXPECT_THAT(read_messages(cluster, 2), testing::AllOf(Contains("gap"), testing::Each("gap")))
        << name;
    EXPECT_EQ(read_messages(cluster, 3), Texts{}) << name;
  }
}

TEST(Sidecar, DeliversAcrossMergeToAgentsRunningAtSendTime) {
  enum : HostId { kOldest, kOlder, kBridge, kSender, kTooLate };
  AgentCluster cluster(1, 1, 4);
  const auto add_agent = [&](HostId host, HostId seed) {
    cluster.run_for(5s);
    cluster.add_agent(host, seed);
  };
  const auto heal = cluster.partition_hosts({kOldest, kOlder});
  cluster.run_for(1min);
  add_agent(kOlder, kOldest);
  add_agent(kBridge, kOldest);
  add_agent(kSender, kBridge);
  cluster.run_for(1s);
  send_message(cluster, kSender, "before");
  add_agent(kTooLate, kBridge);
  cluster.undo_after(1s, heal);
  cluster.run_for(10s);
  send_message(cluster, kSender, "after");
  cluster.run_for(10s);
  for (const HostId host : {kOldest, kOlder, kBridge, kSender}) {
    EXPECT_EQ(read_messages(cluster, host), (Texts{"before", "after"})) << host;
  }
  EXPECT_EQ(read_messages(cluster, kTooLate), Texts{"after"});
}

}  // namespace
}  // namespace rollcall::sim
