#pragma once

#include <deque>
#include <map>
#include <utility>

#include "tests/simulation/cluster_fixture.h"

namespace rollcall::sim {

// A connection to an agent, which stores its responses. The agent must not run after its
// destruction.
class Client {
 public:
  explicit Client(Node& node, std::uint32_t pid = 0, uid_t uid = 0)
      : node_(node),
        id_(node.connect_client([this](const auto& response) { responses_.push_back(response); },
                                pid, uid)) {}
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // Returns the responses that are ready at once.
  std::vector<local::Response> send_request(const local::Request& request) {
    node_.send_request(id_, request);
    return take_responses();
  }
  // Leaves every response to take_responses().
  void post_request(const local::Request& request) { node_.send_request(id_, request); }
  std::vector<local::Response> take_responses() { return std::exchange(responses_, {}); }
  void disconnect() { node_.disconnect_client(id_); }

 private:
  Node& node_;
  agent::ClientId id_;
  std::vector<local::Response> responses_;
};

// A simulated cluster with default timers, in which each agent has a subscriber.
class AgentCluster : public ClusterFixture {
 public:
  // Starts the first `agent_count` hosts, and leaves `spare_count` more off.
  explicit AgentCluster(HostId agent_count, std::uint64_t seed = 1, HostId spare_count = 0)
      : ClusterFixture(agent_count + spare_count, {}, seed) {
    set_jitter(200us);
    for (const HostId host : list_hosts(0, agent_count)) add_agent(host);
    run_for(2s);
    EXPECT_TRUE(assert_converges(0s));
  }

  void add_agent(HostId host, HostId seed = 0) {
    start_agent(host, {.seeds = {seed}});
    subscribers_[host] = &connect_client(host);
    get_subscriber(host).send_request(local::Subscribe{.view = false});
  }
  void reboot_host(HostId host) {
    power_off(host);
    add_agent(host);
  }

  Client& connect_client(HostId host, std::uint32_t pid = 0, uid_t uid = 0) {
    return clients_.emplace_back(*get_node(host), pid, uid);
  }
  Client& get_subscriber(HostId host) { return *subscribers_.at(host); }
  // Returns the immediate response to `request`, on a new connection.
  local::Response send_request(HostId host, const local::Request& request) {
    Client& client = connect_client(host);
    const local::Response response = client.send_request(request).at(0);
    client.disconnect();
    return response;
  }
  local::StatusReport get_status(HostId host) {
    return std::get<local::StatusReport>(send_request(host, local::GetStatus{}));
  }
  std::map<std::string, local::Member> list_members(HostId host) {
    std::map<std::string, local::Member> members;
    for (const auto& response :
         connect_client(host).send_request(local::Subscribe{.follow = false})) {
      if (const auto* chunk = std::get_if<local::ViewChunk>(&response))
        for (const local::Member& member : chunk->members) members[member.name] = member;
    }
    return members;
  }
  // Returns the events that the subscriber of `host` got since the last call.
  std::vector<local::Event> take_events(HostId host) {
    std::vector<local::Event> events;
    for (const local::Response& response : get_subscriber(host).take_responses()) {
      if (const auto* event = std::get_if<local::Event>(&response)) events.push_back(*event);
    }
    return events;
  }
  std::optional<int> get_exit_status(HostId host) {
    return get_context().hosts[host].agent_exit_status;
  }

 private:
  std::deque<Client> clients_;
  std::map<HostId, Client*> subscribers_;
};

}  // namespace rollcall::sim
