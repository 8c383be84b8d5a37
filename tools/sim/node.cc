#include "tools/sim/node.h"

#include <format>

#include "codec/base/overloaded.h"
#include "membership/agent/standard_services.h"
#include "membership/services/groups/service/group_service.h"
#include "membership/swim/state/hash.h"

namespace rollcall::sim {
namespace {

using swim::Engine;

// The approximate capacity of Linux's default socket buffer.
constexpr std::size_t kMaxBufferedDatagrams = 256;
constexpr std::size_t kSynBytes = 60;
constexpr std::int64_t kMillion = 1'000'000;

constexpr std::array<std::string_view, 11> kChangeNames{
    "joined",  "suspect",  "cleared",   "failed",  "left",   "recovered",
    "updated", "udp-rail", "psm2-rail", "amended", "dropped"};

// Returns an empty string for an event that is not logged.
std::string format_event(const agent::Event& event) {
  using namespace agent;
  return std::visit(
      Overloaded{
          [](const NodeChanged& changed) {
            const Reason reason = changed.node.status.reason;
            return std::format("{} {}{}{}", kChangeNames.at(std::size_t(changed.change)),
                               changed.node.name, reason == Reason::kNone ? "" : " ",
                               to_name(reason));
          },
          [](const SlotUpdated& update) {
            return std::format("posted {} {}", update.owner, update.slot);
          },
          [](const IsolationChanged& changed) {
            return std::string(changed.isolated ? "isolated" : "connected");
          },
          [](const NameConflict& conflict) { return "name-taken " + conflict.holder.to_string(); },
          [](const PingAnswered& answer) {
            return std::format("answered {} {}", answer.node, to_name(answer.rail));
          },
          [](const auto&) { return std::string(); }},
      event);
}

std::string format_event(const local::Event& event) {
  if (event.type == local::EventType::kMessage) return "message " + event.from + ' ' + event.text;
  if (!event.network.empty()) {
    return std::format("rail {} {} {}", event.member->name, event.network,
                       to_name(get_changed_rail(event).state));
  }
  if (!event.member || event.member->kind != local::Kind::kWorker) return {};
  return std::format("{} {} {}", to_name(event.type), event.member->name,
                     to_name(event.member->status.reason));
}

// Passes `packet` to the agent on the target host, or responds as a kernel without one does.
void deliver_datagram(SimulationContext& context, HostId from, const SimulatedNetwork::Route& route,
                      const Address& to, ByteView packet) {
  SimulatedNetwork& network = context.network;
  const auto& receiver = context.nodes[route.target];
  if (receiver && to.port == kAgentPort && !network.ports[route.target].rejects_udp &&
      !network.is_refused(from, to))
    return receiver->receive_udp(route.source, packet);
  if (!network.try_send_icmp(route.target, from, context.scheduler.get_now())) return;
  const auto delay = network.sample_delay(route.target, from, Protocol::kUdp);
  if (!delay) return;
  context.scheduler.schedule_after(
      *delay, [&context, from, to, bytes = Bytes(std::from_range, packet)] {
        if (!context.nodes[from]) return;
        context.nodes[from]->call_engine(
            [=](Engine& engine, Instant now) { engine.on_udp_refused(to, bytes, now); });
      });
}

}  // namespace

// Passes the events to the checkers and the log. It is the first service, so that it sees the
// engine's events unchanged.
class Node::Observer final : public agent::Service {
 public:
  Observer(SimulationContext& context, HostId host) : context_(context), host_(host) {}

  void handle_event(agent::Event& event, Instant /*now*/) override {
    if (const auto* changed = std::get_if<agent::NodeChanged>(&event)) {
      context_.trace_hash = swim::mix_hash(
          context_.trace_hash, changed->node.generation + std::uint64_t(changed->change));
      context_.checker.check_event(host_, changed->change, changed->node);
    }
    if (std::holds_alternative<agent::UnicastReceived>(event)) ++context_.unicast_count;
    log_event(event);
  }
  void observe_event(const local::Event& event, Instant /*now*/) override {
    for (const auto& checker : context_.service_checkers) checker->check_event(host_, event);
    log_event(event);
  }

 private:
  void log_event(const auto& event) const {
    if (!context_.event_logger) return;
    if (const std::string text = format_event(event); !text.empty())
      context_.event_logger(host_, text);
  }

  SimulationContext& context_;
  HostId host_;
};

SimulationContext::SimulationContext(std::size_t host_count, std::uint64_t seed,
                                     const Timers& default_timers)
    : timers(default_timers),
      network(host_count, seed),
      tcp(scheduler, network),
      checker(scheduler, host_count),
      hosts(host_count),
      nodes(host_count) {}

SimulationContext::~SimulationContext() = default;

Node* SimulationContext::find_live_node(HostId host) const {
  Node* node = nodes[host].get();
  return node && node->get_engine().get_self().status.is_live() ? node : nullptr;
}

void SimulationContext::end_agent(HostId host) {
  checker.on_ended(host);
  for (const auto& service_checker : service_checkers) service_checker->on_agent_ended(host);
  tcp.detach_process(host);
  nodes[host].reset();
}

void SimulationContext::end_process(HostId host, std::uint32_t pid,
                                    workers::ExitStatus exit_status) {
  hosts[host].end_process(pid, exit_status);
  if (nodes[host]) nodes[host]->poll_processes();
}

Node::Node(SimulationContext& context, HostId host, Options options)
    : context_(context),
      host_(host),
      options_(std::move(options)),
      started_at_(context.scheduler.get_now()),
      sidecar_(options_.config, options_.settings, context.hosts[host].key_file,
               {*this, *this, *this, *this}, started_at_) {
  context_.tcp.attach_process(host_, *this);
  sidecar_.add_service<Observer>(context, host);
  if (options_.group_states) {
    sidecar_.add_service<groups::GroupService>(
        groups::GroupService::Dependencies{.host = sidecar_,
                                           .platform = *this,
                                           .group_platform = group_platform_,
                                           .clients = *this,
                                           .state_pool = options_.group_states},
        options_.settings.entropy[0], started_at_);
  }
  if (!options_.has_services) return;
  SimulatedHost& system = context.hosts[host];
  workers::WorkerPlatform worker_platform{system, system, table_.emplace()};
  agent::add_standard_services(
      sidecar_, system.key_file, {*this, *this, *this, *this}, worker_platform, group_platform_,
      options_.settings.entropy[0], started_at_,
      context.get_journal_store ? context.get_journal_store(host) : nullptr);
}

void Node::join_cluster() {
  if (options_.has_services) return post_event(agent::JoinRequested{});
  std::vector<Address> seeds;
  for (const agent::Host& seed : std::exchange(options_.config.seeds, {}))
    seeds.push_back(to_address(parse_host_name(seed.name)));
  call_engine([seeds](Engine& engine, Instant now) { engine.set_seeds(seeds, now); });
}

void Node::leave_cluster() {
  if (options_.has_services) return post_event(agent::LeaveRequested{"SIGTERM"});
  call_engine([this](Engine& engine, Instant now) {
    engine.leave_cluster(now);
    schedule_call(swim::kLeaveLinger, [this](Engine&, Instant) { request_exit(0); });
  });
}

Instant Node::get_local_time() const {
  const Instant now = context_.scheduler.get_now();
  return now - stopped_time_ + (now - started_at_) * options_.drift_ppm / kMillion;
}

void Node::schedule_call(Duration delay, EngineCall action) {
  context_.scheduler.schedule_after(delay, [node = weak_from_this(), action = std::move(action)] {
    if (const auto running_node = node.lock()) running_node->call_engine(action);
  });
}

void Node::post_event(agent::Event event) {
  call_engine([this, event = std::move(event)](Engine&, Instant now) {
    sidecar_.handle_event(event, now);
  });
}

void Node::resume_process() {
  if (--pause_count_ > 0) return;
  buffered_datagram_count_ = 0;
  for (EngineCall& action : std::exchange(backlog_, {})) call_engine(std::move(action));
  set_timer();
}

void Node::set_timer() {
  const Instant deadline = sidecar_.get_next_deadline();
  if (deadline == kNever) return;
  const Instant local_now = get_local_time();
  const Duration delay = std::max(deadline, local_now) - local_now;
  const Instant due_at = context_.scheduler.get_now() + delay -
                         delay * options_.drift_ppm / (kMillion + options_.drift_ppm);
  if (!timer_due_times_.empty() && due_at >= timer_due_times_.back()) return;
  timer_due_times_.push_back(due_at);
  context_.scheduler.schedule_at(due_at, [&context = context_, host = host_] {
    Node* node = context.nodes[host].get();
    // The action may be that of an earlier agent on `host`.
    if (!node || !std::erase(node->timer_due_times_, context.scheduler.get_now())) return;
    if (node->is_paused()) return;
    if (const Instant now = node->get_local_time(); node->sidecar_.get_next_deadline() <= now) {
      node->sidecar_.run_timers(now);
    }
    node->set_timer();
  });
}

void Node::count_sent(HostId to, std::size_t bytes) {
  bytes_sent_ += bytes;
  const std::uint64_t route = std::uint64_t{host_} << 40 | std::uint64_t{to} << 16 | bytes;
  context_.trace_hash =
      swim::mix_hash(context_.trace_hash + context_.scheduler.get_elapsed().count(), route);
}

bool Node::send_udp(const Address& to, ByteView packet) {
  const SimulatedNetwork::Route route = context_.network.find_route(host_, to);
  const HostId host = route.target;
  count_sent(host, packet.size());
  if (context_.packet_tap && host != kNoHost) context_.packet_tap(host_, host, packet);
  for (int copy_count = context_.network.should_duplicate() ? 2 : 1; copy_count > 0; --copy_count) {
    const auto delay = context_.network.sample_delay(host_, host, Protocol::kUdp);
    if (!delay) continue;
    // A string copies with memcpy, and a std::pmr::vector byte by byte.
    std::pmr::string copy(reinterpret_cast<const char*>(packet.data()), packet.size(),
                          &context_.packet_pool);
    context_.scheduler.schedule_after(
        *delay, [&context = context_, from = host_, route, to, copy = std::move(copy)] {
          deliver_datagram(context, from, route, to,
                           {reinterpret_cast<const std::uint8_t*>(copy.data()), copy.size()});
        });
  }
  return true;
}

void Node::receive_udp(const Address& source, ByteView packet) {
  const auto make_call = [&](const auto& bytes) {
    return [source, bytes](Engine& engine, Instant now) { engine.receive_udp(source, bytes, now); };
  };
  if (!is_paused()) return call_engine(make_call(packet));
  if (++buffered_datagram_count_ <= kMaxBufferedDatagrams)
    call_engine(make_call(Bytes(std::from_range, packet)));
}

bool Node::send_psm2(const Psm2Endpoint& to, ByteView packet) {
  if (!connected_.contains(to)) return false;
  const HostId host = to.id - 1;
  count_sent(host, packet.size());
  if (const auto delay = context_.network.sample_delay(host_, host, Protocol::kPsm2)) {
    context_.scheduler.schedule_after(*delay, [&context = context_, to, host,
                                               bytes = Bytes(packet.begin(), packet.end())] {
      const auto& node = context.nodes[host];
      if (!node || node->engine_.get_self().psm2 != to) return;
      node->call_engine([bytes](Engine& engine, Instant now) { engine.receive_psm2(bytes, now); });
    });
  }
  return true;
}

LinkId Node::open_link(const Address& to) {
  count_sent(context_.network.find_route(host_, to).target, kSynBytes);
  return context_.tcp.open_link(host_, to);
}

void Node::send_on_link(LinkId link, ByteView packet) {
  count_sent(host_, packet.size());
  context_.tcp.send_packet(host_, link, packet);
}

void Node::close_link(LinkId link) { context_.tcp.close_link(host_, link); }

void Node::check_host(const Address& to, Duration timeout) {
  count_sent(context_.network.find_route(host_, to).target, kSynBytes);
  context_.tcp.check_host(host_, to, timeout);
}

void Node::on_link_packet(LinkId link, Bytes packet) {
  call_engine([this, link, packet = std::move(packet)](Engine& engine, Instant now) {
    if (engine.receive_on_link(link, packet, now)) return;
    context_.tcp.abort_link(host_, link);
    engine.on_link_ended(link, LinkCloseReason::kBroken, now);
  });
}

void Node::on_link_ended(LinkId link, LinkCloseReason end_reason) {
  call_engine([=](Engine& engine, Instant now) { engine.on_link_ended(link, end_reason, now); });
}

void Node::on_host_answered(const Address& checked_address, HostCheckResult answer) {
  call_engine(
      [=](Engine& engine, Instant now) { engine.on_host_answered(checked_address, answer, now); });
}

}  // namespace rollcall::sim
