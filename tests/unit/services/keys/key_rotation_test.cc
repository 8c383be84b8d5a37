#include "membership/services/keys/key_rotation.h"

#include <gmock/gmock.h>

#include <list>

#include "membership/host/key_file.h"
#include "tests/unit/services/fakes.h"
#include "tests/unit/services/test_nodes.h"

namespace rollcall::agent {
namespace {

using namespace std::chrono_literals;
using swim::Change;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Texts = std::vector<std::string>;

// Nodes whose requests, saves and acks are processed only in run_cluster().
struct KeyCluster {
  struct Node {
    Node(KeyCluster& cluster, int index)
        : name(make_node_name(index)),
          store({cluster.old_key}, writer, log,
                {.on_keys_changed = [](const auto&) {},
                 .save_keys = [this](const auto& keyring) { pending_save = keyring; }}),
          rotation(cluster.view, store, std::uint64_t(index + 1) << 32,
                   [this, &cluster](const broadcast::KeyRequest& request) {
                     if (is_rate_limited) return false;
                     for (Node& item : cluster.nodes) item.requests.emplace_back(name, request);
                     return true;
                   }) {}

    std::string name;
    FakeSlotWriter writer;
    FakeLog log;
    KeyStore store;
    KeyRotation rotation;
    std::vector<std::pair<std::string, broadcast::KeyRequest>> requests;
    keys::Keyring pending_save;
    keys::Keyring file;
    std::string disk_error;
    bool paused = false;
    bool is_rate_limited = false;
    local::Response response;
  };

  KeyCluster() {
    for (int index = 0; index < 3; ++index) add_node();
  }
  void add_node() {
    view.apply_change(Change::kJoined, make_node(int(nodes.size())));
    nodes.emplace_back(*this, int(nodes.size()));
  }
  Node& get_node(int index) { return *std::next(nodes.begin(), index); }

  void start_command(int index, local::KeyAction action, const Key& key) {
    Node& leader = get_node(index);
    leader.rotation.start_command(
        {action, key, compute_fingerprint(key)},
        [&leader](const local::Response& reply) { leader.response = reply; }, now);
  }
  void run_cluster() {
    for (const Instant end = now + 6s; now < end; now += 100ms) {
      for (Node& item : nodes) {
        if (!item.paused) step_node(item);
      }
    }
  }
  void step_node(Node& item) {
    for (const auto& [sender, request] : std::exchange(item.requests, {}))
      item.store.handle_request(sender, request, now);
    if (const keys::Keyring keyring = std::exchange(item.pending_save, {}); !keyring.empty()) {
      if (item.disk_error.empty()) item.file = keyring;
      item.store.on_keys_saved(item.disk_error);
    }
    for (const Bytes& payload : std::exchange(item.writer.history, {})) {
      for (Node& other : nodes)
        other.rotation.handle_acks(item.name, *broadcast::decode_key_acks(payload), now);
    }
    item.rotation.run_timers(now);
  }
  Texts get_unconfirmed(int index = 0) {
    Texts lines;
    for (const auto& item : std::get<local::KeyReport>(get_node(index).response).unconfirmed) {
      lines.push_back(item.node + ": " + item.reason);
    }
    return lines;
  }
  Texts run_command(local::KeyAction action, const Key& key) {
    start_command(0, action, key);
    run_cluster();
    return get_unconfirmed();
  }
  [[nodiscard]] bool is_primary_everywhere(const Key& key) const {
    return std::ranges::all_of(nodes, [&](const Node& item) {
      return item.store.get_fingerprints()[0] == compute_fingerprint(key);
    });
  }

  Key old_key = keys::generate_key();
  Key new_key = keys::generate_key();
  Instant now = kStart;
  NodeView view{{}, [](const auto&) {}, get_fixed_wall_time};
  std::list<Node> nodes;
};
using enum local::KeyAction;

TEST(KeyRotation, ReplacesTheKeyInEveryNodeAndFile) {
  KeyCluster cluster;
  EXPECT_THAT(cluster.run_command(kAdd, cluster.new_key), IsEmpty());
  EXPECT_TRUE(cluster.is_primary_everywhere(cluster.old_key));
  EXPECT_THAT(cluster.run_command(kUse, cluster.new_key), IsEmpty());
  EXPECT_THAT(cluster.run_command(kRemove, cluster.old_key), IsEmpty());
  const local::KeyReport expected{3, {{compute_fingerprint(cluster.new_key), 3, 3}}};
  EXPECT_TRUE(cluster.get_node(0).response == local::Response(expected));
  for (const auto& item : cluster.nodes) EXPECT_EQ(item.file, keys::Keyring{cluster.new_key});
}

TEST(KeyRotation, NoNodeSwitchesIfOneIsUnresponsiveOrLacksKey) {
  KeyCluster cluster;
  cluster.get_node(2).paused = true;
  EXPECT_THAT(cluster.run_command(kAdd, cluster.new_key), ElementsAre("n2: no answer"));
  EXPECT_THAT(cluster.run_command(kUse, cluster.new_key), ElementsAre(HasSubstr("n2: no answer")));
  cluster.get_node(2).paused = false;
  cluster.add_node();
  EXPECT_THAT(cluster.run_command(kUse, cluster.new_key),
              ElementsAre(HasSubstr("n3: lacks the key")));
  EXPECT_TRUE(cluster.is_primary_everywhere(cluster.old_key));
}

TEST(KeyRotation, SaveErrorIsReportedAndRetried) {
  KeyCluster cluster;
  cluster.get_node(1).disk_error = "no space";
  EXPECT_THAT(cluster.run_command(kAdd, cluster.new_key), ElementsAre("n1: no space"));
  EXPECT_THAT(cluster.run_command(kUse, cluster.new_key), ElementsAre(HasSubstr("n1: no space")));
  cluster.get_node(1).disk_error.clear();
  EXPECT_THAT(cluster.run_command(kUse, cluster.new_key), IsEmpty());
  EXPECT_EQ(cluster.get_node(1).file, (keys::Keyring{cluster.new_key, cluster.old_key}));
}

TEST(KeyRotation, ConcurrentCommandsCannotPartitionCluster) {
  KeyCluster cluster;
  cluster.run_command(kAdd, cluster.new_key);
  cluster.start_command(0, kUse, cluster.new_key);
  cluster.start_command(1, kRemove, cluster.new_key);
  std::ranges::reverse(cluster.get_node(1).requests);
  cluster.run_cluster();
  EXPECT_THAT(cluster.get_unconfirmed(0), ElementsAre(HasSubstr("n1 is changing the keys")));
  EXPECT_EQ(cluster.get_unconfirmed(1).size(), 2U);
  EXPECT_THAT(cluster.run_command(kUse, cluster.new_key), IsEmpty());
}

TEST(KeyRotation, LockIsReleasedAfterARateLimitedRequest) {
  KeyCluster cluster;
  cluster.run_command(kAdd, cluster.new_key);
  KeyCluster::Node& first = cluster.get_node(0);
  first.rotation.start_command(
      {kUse, {}, compute_fingerprint(cluster.new_key), 10min}, [](auto&) {}, cluster.now);
  first.is_rate_limited = true;
  cluster.run_cluster();
  first.is_rate_limited = false;
  cluster.run_cluster();
  cluster.start_command(1, kUse, cluster.new_key);
  cluster.run_cluster();
  EXPECT_THAT(cluster.get_unconfirmed(1), IsEmpty());
}

TEST(KeyRotation, RejectsRemovingPrimaryKeyOrUsingUnknownKey) {
  KeyCluster cluster;
  cluster.start_command(0, kRemove, cluster.old_key);
  EXPECT_THAT(std::get<local::Refused>(cluster.get_node(0).response).text, HasSubstr("is in use"));
  cluster.start_command(0, kUse, cluster.new_key);
  EXPECT_THAT(std::get<local::Refused>(cluster.get_node(0).response).text,
              HasSubstr("add it first"));
}

}  // namespace
}  // namespace rollcall::agent
