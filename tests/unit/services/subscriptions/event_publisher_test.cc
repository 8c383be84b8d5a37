#include "membership/services/subscriptions/event_publisher.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/unit/services/fakes.h"
#include "tests/unit/services/test_nodes.h"

namespace rollcall::agent {
namespace {

using namespace std::chrono_literals;
using local::EventType;
using local::Member;
using swim::Change;
using workers::GroupRank;

// An agent's view with workers, and a subscriber's replica of it.
struct PublisherFixture final : workers::WorkerSource {
  static constexpr std::uint32_t kRankCount = 3000;

  void list_workers(std::string_view host,
                    const std::function<void(const Member&)>& visitor) const override {
    const std::string prefix = std::string(host) + "/";
    for (auto worker = workers.lower_bound(prefix);
         worker != workers.end() && worker->first.starts_with(prefix); ++worker) {
      visitor(worker->second);
    }
  }

  std::optional<GroupRank> list_missing_ranks(
      const GroupRank& from, const workers::MemberVisitor& visitor) const override {
    int listed_count = 0;
    for (Rank rank = from.rank; rank < kRankCount; ++rank) {
      const auto missing = workers.find("?/" + std::to_string(rank));
      if (missing == workers.end()) continue;
      if (++listed_count > 100) return GroupRank{.rank = rank};
      visitor(missing->second);
    }
    return std::nullopt;
  }

  // The host "?" holds the missing ranks.
  void change_worker(const std::string& host, int index) {
    const std::string name = host + "/" + std::to_string(index);
    Member& worker = workers[name];
    worker = {
        .name = name, .kind = local::Kind::kWorker, .instance = worker.instance + 1, .node = host};
    if (host == "?") {
      worker.node.clear();
      worker.rank = Rank(index);
    }
    publish_event({.type = EventType::kJoined, .member = worker});
  }

  void subscribe_client(ClientId client) {
    publisher.handle_request({client}, local::Subscribe{}, now);
  }

  void publish_event(local::Event event) {
    event.seq = ++published_count;
    publisher.observe_event(event, now);
  }

  void publish_message(std::string text) {
    publish_event({.type = EventType::kMessage, .text = std::move(text)});
  }

  // Returns whether there may be more.
  bool read_responses() {
    for (const local::Response& response : clients.read_responses(1)) {
      if (const auto* chunk = std::get_if<local::ViewChunk>(&response)) {
        for (const Member& member : chunk->members)
          in_order &= replica.emplace(member.name, member).second;
      } else if (const auto* end = std::get_if<local::Synced>(&response)) {
        synced = true;
        seq = end->seq;
      } else {
        handle_event(std::get<local::Event>(response));
      }
    }
    if (clients.drain_requests.erase(1) == 0) return false;
    if (++drain_count > 10'000) throw std::logic_error("the snapshot does not end");
    Event drained = ClientDrained{1};
    publisher.handle_event(drained, now);
    return true;
  }

  void handle_event(const local::Event& event) {
    in_order &=
        event.seq > std::exchange(seq, event.seq) && (synced || event.type == EventType::kGap);
    if (event.type == EventType::kGap) {
      ++gap_count;
      synced = false;
      replica.clear();
    } else if (event.type == EventType::kMessage) {
      ++message_count;
    } else {
      // No event is lost or duplicated.
      in_order &= replica[event.member->name].instance + 1 == event.member->instance;
      replica[event.member->name] = *event.member;
    }
  }

  [[nodiscard]] bool is_replica_exact() const {
    std::map<std::string, Member> expected = workers;
    for (const auto& [name, entry] : nodes.get_nodes()) expected[name] = entry.member;
    return synced && in_order && replica == expected;
  }

  Instant now = kStart;
  FakeClients clients;
  std::map<std::string, Member> workers;
  NodeView nodes{
      {}, [this](local::Event event) { publish_event(std::move(event)); }, get_fixed_wall_time};
  EventPublisher publisher{"n0", nodes, *this, clients, get_fixed_wall_time};
  std::uint64_t published_count = 0;

  std::map<std::string, Member> replica;
  bool synced = false;
  bool in_order = true;
  std::uint64_t seq = 0;
  int drain_count = 0;
  int gap_count = 0;
  int message_count = 0;
};

TEST(EventPublisher, NoEventIsLostDuringLargeSnapshot) {
  for (int seed = 1; seed <= 10; ++seed) {
    std::minstd_rand random(seed);
    PublisherFixture test;
    std::vector<std::uint64_t> generations(400);
    const auto apply_random_change = [&] {
      const int index = int(random() % generations.size());
      if (generations[index] != 0 && random() % 4 != 0) {
        if (random() % 2 == 0)
          return test.change_worker("?", int(random() % PublisherFixture::kRankCount));
        return test.change_worker(make_node_name(index), int(random() % 20));
      }
      NodeRecord next = make_node(index);
      next.generation = Generation(++generations[index]);
      test.nodes.apply_change(Change::kJoined, next);
    };
    for (int i = 0; i < 5000; ++i) apply_random_change();
    test.subscribe_client(1);
    int batch_count = 0;
    do {
      for (int i = 0; i < 100; ++i) apply_random_change();
      test.publish_message("hello");
      ++batch_count;
    } while (test.read_responses());
    EXPECT_GT(batch_count, 3);
    EXPECT_EQ(test.message_count, batch_count);
    EXPECT_TRUE(test.is_replica_exact()) << "seed " << seed;
  }
}

TEST(EventPublisher, StalledSubscriberUsesBoundedMemoryAndGetsOneGap) {
  PublisherFixture test;
  test.nodes.apply_change(Change::kJoined, make_node(0));
  test.subscribe_client(1);
  test.subscribe_client(2);
  std::size_t other_received_count = 0;
  for (int i = 0; i < 5000; ++i, test.now += 10ms) {
    test.publish_message(std::string(900, 'x'));
    other_received_count += test.clients.read_responses(2).size();
  }
  test.change_worker("n0", 1);
  EXPECT_EQ(other_received_count, 5002U);
  EXPECT_LT(test.clients.get_queued_bytes(1), 2 * ClientConnections::kQuotaBytes);
  while (test.read_responses()) {
  }
  EXPECT_EQ(test.gap_count, 1);
  EXPECT_TRUE(test.is_replica_exact());
}

TEST(EventPublisher, StalledSubscribersShareQuotaAndDoNotAffectActiveOne) {
  constexpr ClientId kStoppedCount = 2048;
  constexpr int kMessageCount = 100;
  PublisherFixture test;
  test.nodes.apply_change(Change::kJoined, make_node(0));
  for (ClientId client = 1; client <= 1 + kStoppedCount; ++client) test.subscribe_client(client);
  for (int i = 0; i < kMessageCount; ++i) {
    test.publish_message(std::string(900, 'x'));
    test.read_responses();
  }
  EXPECT_EQ(test.publisher.get_gap_count(), kStoppedCount);
  EXPECT_LT(test.clients.get_queued_bytes(),
            EventPublisher::kTotalQuotaBytes + kStoppedCount * 1100);
  EXPECT_EQ(test.message_count, kMessageCount);
  EXPECT_TRUE(test.is_replica_exact());
}

TEST(EventPublisher, DeferredEventsCountTowardsQuota) {
  constexpr ClientId kStoppedCount = 256;
  PublisherFixture test;
  for (int i = 0; i < 600; ++i) test.nodes.apply_change(Change::kJoined, make_node(i));
  for (ClientId client = 1; client <= kStoppedCount; ++client) test.subscribe_client(client);
  for (std::size_t i = 0; i < EventPublisher::kTotalQuotaBytes / kStoppedCount / 900; ++i) {
    test.publish_message(std::string(900, 'x'));
  }
  EXPECT_EQ(test.publisher.get_gap_count(), kStoppedCount);
}

TEST(EventPublisher, LargeBurstCausesNoGapForActiveSubscriber) {
  PublisherFixture test;
  test.subscribe_client(1);
  for (int i = 0; i < 5000; ++i) test.publish_message(std::string(900, 'x'));
  test.read_responses();
  EXPECT_EQ(test.message_count, 5000);
}

TEST(EventPublisher, PublishedGapLosesNoLaterEvent) {
  PublisherFixture test;
  test.nodes.apply_change(Change::kJoined, make_node(0));
  test.subscribe_client(1);
  test.publish_event({.type = EventType::kGap, .text = "lost"});
  test.publish_message("next");
  while (test.read_responses()) {
  }
  EXPECT_EQ(test.gap_count, 1);
  EXPECT_EQ(test.message_count, 1);
  EXPECT_TRUE(test.is_replica_exact());
}

}  // namespace
}  // namespace rollcall::agent
