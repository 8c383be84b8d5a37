// Gives a real agent more peers than one machine can host as processes. Each peer is a real engine
// with its own UDP port and synthetic workers; peers exchange packets in memory. They have no TCP
// port, so block TCP. The agent joins through the first peer, at port 20000.
//
// Usage: virtual_peers OWN_IP AGENT_IP AGENT_PORT KEY_FILE NODES WORKERS_PER_NODE

#include <sys/epoll.h>
#include <sys/socket.h>

#include <cstdio>
#include <deque>
#include <print>

#include "membership/host/key_file.h"
#include "membership/services/workers/record_publisher.h"
#include "membership/swim/state/record_pool.h"
#include "tools/sim/workers.h"
#include "transport/ip/socket.h"

namespace rollcall {
namespace {

using namespace std::chrono_literals;

constexpr std::uint16_t kFirstPort = 20'000;
constexpr std::chrono::milliseconds kStep = 5ms;

struct Packet {
  Address from;
  Address to;
  Bytes bytes;
};

struct VirtualNetwork {
  Instant now = Instant::clock::now();
  std::deque<Packet> packets;
};

class VirtualPeer final : swim::Network, swim::Listener, agent::SlotWriter {
 public:
  VirtualPeer(swim::Settings settings, const PacketCipher& cipher, VirtualNetwork& network)
      : address_(settings.self.address),
        network_(network),
        engine(std::move(settings), cipher, *this, *this, network_.now) {
    if (!transport::bind_socket(socket.get(), address_)) {
      throw std::system_error(errno, std::generic_category(), address_.to_string());
    }
  }

  void register_workers(const sim::SyntheticJob& job, std::uint32_t node, std::uint32_t count) {
    workers::RecordPublisher publisher(*this);
    for (std::uint32_t i = 0; i < count; ++i)
      publisher.put_record(job.make_record(node, i), workers::Priority::kLow);
    publisher.flush_changes(1, network_.now);
  }

 private:
  bool send_udp(const Address& to, ByteView packet) override {
    if (to.ip == address_.ip) {
      network_.packets.push_back({address_, to, {packet.begin(), packet.end()}});
      return true;
    }
    const transport::SocketAddress peer(to, address_);
    return ::sendto(socket.get(), packet.data(), packet.size(), 0, peer.get(), peer.size()) >= 0;
  }
  bool send_psm2(const Psm2Endpoint&, ByteView) override { return false; }
  void connect_psm2(const Psm2Endpoint&) override {}
  void forget_psm2(const Psm2Endpoint&) override {}
  LinkId open_link(const Address&) override { return ++last_link_id_; }
  void send_on_link(LinkId, ByteView) override {}
  void close_link(LinkId) override {}
  void check_host(const Address&, Duration) override {}

  void on_node_changed(swim::Change, const NodeRecord&) override {}
  void on_slot_updated(const NodeRecord&, const swim::SlotView&) override {}
  void on_isolation_changed(bool) override {}
  void on_diagnostic_changed(const swim::Diagnostic&, bool) override {}
  void on_name_conflict(const Address&) override {}
  void on_ping_answered(const NodeRecord&, Rail, Duration) override {}

  void write_slot(std::uint16_t slot, ByteView payload, swim::Urgency urgency) override {
    engine.write_slot(slot, payload, urgency, network_.now);
  }
  [[nodiscard]] Duration get_cluster_time() const override {
    return engine.get_cluster_time(network_.now);
  }

  Address address_;
  VirtualNetwork& network_;
  LinkId last_link_id_ = 0;

 public:
  Descriptor socket = transport::open_socket(address_, SOCK_DGRAM);
  swim::Engine engine;
};

// Runs due timers and delivers all packets between peers, without advancing virtual time.
void run_until_idle(std::deque<VirtualPeer>& peers, VirtualNetwork& network) {
  for (VirtualPeer& peer : peers) {
    if (peer.engine.get_next_deadline() <= network.now) peer.engine.run_timers(network.now);
  }
  for (; !network.packets.empty(); network.packets.pop_front()) {
    const Packet& packet = network.packets.front();
    swim::Engine& engine = peers.at(packet.to.port - kFirstPort).engine;
    engine.receive_udp(packet.from, packet.bytes, network.now);
    if (engine.get_next_deadline() <= network.now) engine.run_timers(network.now);
  }
}

// Uses virtual time: in real time, the processing delay would cause false suspicions.
void run_until_converged(std::deque<VirtualPeer>& peers, VirtualNetwork& network) {
  const auto digests_differ = [](const VirtualPeer& first, const VirtualPeer& second) {
    return first.engine.get_digest() != second.engine.get_digest();
  };
  for (; std::ranges::adjacent_find(peers, digests_differ) != peers.end(); network.now += kStep) {
    run_until_idle(peers, network);
  }
}

[[noreturn]] void run_event_loop(std::deque<VirtualPeer>& peers, VirtualNetwork& network,
                                 const Address& agent) {
  const Descriptor poller(::epoll_create1(0));
  for (VirtualPeer& peer : peers) {
    epoll_event interest{.events = EPOLLIN, .data = {.ptr = &peer}};
    ::epoll_ctl(poller.get(), EPOLL_CTL_ADD, peer.socket.get(), &interest);
  }
  std::array<epoll_event, 256> ready{};
  std::array<std::uint8_t, kMaxDatagramBytes> datagram{};
  for (const Duration offset = network.now - Instant::clock::now();;
       run_until_idle(peers, network)) {
    const int count = ::epoll_wait(poller.get(), ready.data(), ready.size(), kStep.count());
    network.now = Instant::clock::now() + offset;
    for (const epoll_event& event : std::span(ready).first(std::max(count, 0))) {
      VirtualPeer& peer = *static_cast<VirtualPeer*>(event.data.ptr);
      for (ssize_t size = 0;
           (size = ::recv(peer.socket.get(), datagram.data(), datagram.size(), 0)) > 0;) {
        peer.engine.receive_udp(agent, ByteView(datagram).first(size), network.now);
      }
    }
  }
}

}  // namespace
}  // namespace rollcall

int main(int argc, char** argv) {
  using namespace rollcall;
  if (argc != 7) {
    std::println(stderr,
                 "Usage: virtual_peers OWN_IP AGENT_IP AGENT_PORT KEY_FILE NODES WORKERS_PER_NODE");
    return 2;
  }
  const Address agent = Address::parse_ip(argv[2], std::stoi(argv[3])).value();
  const PacketCipher cipher("default", keys::read_key_file(argv[4]));
  const std::uint32_t node_count = std::stoul(argv[5]);
  const std::uint32_t worker_count = std::stoul(argv[6]);

  // All peers share one thread, so they advertise long timeouts.
  std::vector<NodeRecord> members;
  members.reserve(node_count);
  for (std::uint32_t n = 0; n < node_count; ++n) {
    members.push_back(
        {.name = "x" + std::to_string(n),
         .generation = Generation(1),
         .address = Address::parse_ip(argv[1], kFirstPort + n).value(),
         .timers = {.probe_interval = 5s, .fail_after = 10min, .stall_after = 10min}});
  }
  const auto record_pool = std::make_shared<swim::RecordPool>();
  VirtualNetwork network;
  std::deque<VirtualPeer> peers;
  for (std::uint32_t n = 0; n < node_count; ++n) {
    peers.emplace_back(swim::Settings{members[n], {n + 1, 2, 3}, record_pool}, cipher, network)
        .engine.preload_members(members, network.now);
  }
  const sim::SyntheticJob job(node_count, worker_count);
  for (std::uint32_t n = 0; n < node_count; ++n) peers[n].register_workers(job, n, worker_count);
  run_until_converged(peers, network);
  run_event_loop(peers, network, agent);
}
