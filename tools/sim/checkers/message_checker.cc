#include <format>
#include <map>
#include <set>

#include "tools/sim/node.h"

namespace rollcall::sim {
namespace {

// Exceeds the error of the cluster clock, which decides whether a message predates an agent.
constexpr Duration kClockTolerance = std::chrono::milliseconds(100);

// Every agent gets the messages sent since its start exactly once and in order, or else a gap.
// Each run of an agent sends one stream. A message's topic is its stream, and its text its index.
class MessageChecker final : public ServiceChecker {
 public:
  explicit MessageChecker(SimulationContext& context) : context_(context) {}

  void run_operation(HostId host, std::uint32_t /*parameter*/) override {
    Node* node = context_.find_live_node(host);
    if (!node || node->is_paused()) return;
    const std::size_t stream = agents_.at(host).own_stream;
    std::vector<Instant>& send_times = streams_[stream].send_times;
    const local::Send request{std::to_string(stream), std::to_string(send_times.size())};
    send_times.push_back(context_.scheduler.get_now());
    const agent::ClientId client = node->connect_client([&](const local::Response& response) {
      if (std::holds_alternative<local::Refused>(response)) send_times.pop_back();
    });
    node->send_request(client, request);
    node->disconnect_client(client);
  }

  void on_agent_started(HostId host) override {
    agents_[host] = {context_.scheduler.get_now(), streams_.size()};
    streams_.push_back({host});
  }
  void on_agent_ended(HostId host) override { agents_.erase(host); }

  void check_event(HostId observer, const local::Event& event) override {
    if (event.type == local::EventType::kGap) agents_.at(observer).gap_texts.insert(event.text);
    if (event.type != local::EventType::kMessage) return;
    Agent& agent = agents_.at(observer);
    const std::size_t stream = std::stoul(event.topic);
    const std::size_t index = std::stoul(event.text);
    const auto require = [&](bool condition, std::string_view violation) {
      if (condition) return;
      context_.checker.report_violation(
          observer, std::format("message {} from {}: {}", index, event.from, violation));
    };
    require(event.from == to_host_name(streams_.at(stream).sender), "wrong sender");
    require(streams_[stream].send_times.at(index) + kClockTolerance > agent.started_at,
            "sent before this agent started");
    require(index >= agent.next_indexes[stream], "repeated or out of order");
    require(!has_missed_message(agent, stream, index), "its predecessor was lost without a gap");
    agent.next_indexes[stream] = index + 1;
  }

  // The last messages of an agent that has ended may have reached no other.
  [[nodiscard]] std::string describe_incorrect_view() const override {
    for (const auto& [observer, agent] : agents_) {
      for (const auto& [sender, sender_agent] : agents_) {
        const std::size_t stream = sender_agent.own_stream;
        if (context_.find_live_node(observer) && context_.find_live_node(sender) &&
            has_missed_message(agent, stream, streams_[stream].send_times.size())) {
          return std::format("n{} still lacks a message from n{}", observer, sender);
        }
      }
    }
    return {};
  }

 private:
  struct Stream {
    HostId sender;
    std::vector<Instant> send_times;
  };
  struct Agent {
    Instant started_at;
    std::size_t own_stream;
    std::map<std::size_t, std::size_t> next_indexes;  // by stream
    std::set<std::string> gap_texts;
  };

  // Whether `agent` got neither the message before index `end`, nor a gap for its sender.
  [[nodiscard]] bool has_missed_message(const Agent& agent, std::size_t stream,
                                        std::size_t end) const {
    const auto& [sender, send_times] = streams_[stream];
    return end > (agent.next_indexes.contains(stream) ? agent.next_indexes.at(stream) : 0) &&
           send_times[end - 1] > agent.started_at + kClockTolerance &&
           !agent.gap_texts.contains(std::format("messages from n{} were lost", sender));
  }

  SimulationContext& context_;
  std::vector<Stream> streams_;
  std::map<HostId, Agent> agents_;
};

}  // namespace

std::unique_ptr<ServiceChecker> make_message_checker(SimulationContext& context) {
  return std::make_unique<MessageChecker>(context);
}

}  // namespace rollcall::sim
