// Fuzzes the plaintext of peer messages, delivered to running agents.

#include <fuzzer/FuzzedDataProvider.h>

#include <boost/endian/conversion.hpp>

#include "codec/peer/message.h"
#include "tests/fuzz/require.h"
#include "tools/sim/cluster.h"

using namespace rollcall;
using namespace std::chrono_literals;

namespace {

constexpr std::size_t kHostCount = 4;
// Byte offset of the header's timestamp, in a message whose root struct comes first.
constexpr std::size_t kTimestampOffset = 56;

struct RecordedPacket {
  sim::HostId to;
  Bytes plaintext;
};

const PacketCipher& get_cipher() {
  static const PacketCipher cipher(sim::Cluster::StartOptions().cluster_name,
                                   sim::SimulatedHost().key_file);
  return cipher;
}

void start_cluster(sim::Cluster& cluster) {
  for (sim::HostId host = 0; host < kHostCount; ++host) {
    cluster.start_agent(host, {.seeds = {0}, .psm2 = host > 0});
  }
  cluster.run_for(40ms);
}

// Records messages of every type, from the same node instances that each input runs against.
std::vector<RecordedPacket> record_packets() {
  sim::Cluster cluster(kHostCount, 1, {.fail_after = 250ms});
  std::vector<RecordedPacket> recorded;
  cluster.get_context().packet_tap = [&](sim::HostId, sim::HostId to, ByteView packet) {
    peer::PlaintextBuffer buffer{};
    const ByteView plaintext = get_cipher().decrypt_packet(packet, buffer.bytes).value();
    recorded.push_back({to, {plaintext.begin(), plaintext.end()}});
  };
  start_cluster(cluster);
  const auto reconnect = cluster.unplug_host(3, false);
  cluster.get_node(1)->call_engine([](swim::Engine& engine, Instant now) {
    engine.set_tags({{"key", "value"}}, now);
    engine.write_slot(1, Bytes(20, 7), swim::Urgency::kUrgent, now);
  });
  cluster.run_for(400ms);
  reconnect();
  cluster.run_for(400ms);
  return recorded;
}

}  // namespace

// The input is a sequence of steps: a recorded message, mutations, a transport and a delay.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const std::vector<RecordedPacket> recorded = record_packets();
  sim::Cluster cluster(kHostCount, 1, {.fail_after = 250ms});
  start_cluster(cluster);
  FuzzedDataProvider input(data, size);
  for (int step = 0; step < 16 && input.remaining_bytes() > 0; ++step) {
    RecordedPacket message =
        recorded[input.ConsumeIntegralInRange<std::size_t>(0, recorded.size() - 1)];
    Bytes& plaintext = message.plaintext;
    cluster.get_node(message.to)->call_engine([&](swim::Engine& engine, Instant now) {
      boost::endian::store_little_s64(&plaintext[kTimestampOffset],
                                      engine.get_cluster_time(now).count() - step);
      if (input.ConsumeBool()) plaintext.resize(input.ConsumeIntegralInRange<std::size_t>(1, 1296));
      for (int patch_count = input.ConsumeIntegralInRange(0, 7); patch_count > 0; --patch_count) {
        const auto offset = input.ConsumeIntegralInRange<std::size_t>(0, plaintext.size() - 1);
        input.ConsumeData(&plaintext[offset],
                          std::min(plaintext.size() - offset, std::size_t(patch_count)));
      }
      std::array<std::uint8_t, kMaxDatagramBytes> buffer{};
      const ByteView packet = get_cipher().encrypt_packet(plaintext, {}, buffer);
      switch (input.ConsumeIntegralInRange(0, 2)) {
        case 0: return engine.receive_udp(sim::to_address(1), packet, now);
        case 1: return engine.receive_psm2(packet, now);
        default: static_cast<void>(engine.receive_on_link(1 + step, packet, now));
      }
    });
    cluster.run_for(input.ConsumeIntegralInRange(0, 63) * 1ms);
  }
  cluster.get_context().packet_tap = [](sim::HostId, sim::HostId, ByteView packet) {
    require_property(packet.size() <= kMaxDatagramBytes, "a datagram stays within its limit");
  };
  cluster.run_for(120ms);
  return 0;
}
