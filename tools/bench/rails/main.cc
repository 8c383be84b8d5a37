// Measures both rails between two processes, through the classes that the agent uses. The PSM2
// figures include the hop to each side's rollcall-psm2. tools/bench/psm2 runs it.

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <cstdio>
#include <deque>
#include <print>
#include <stdexcept>
#include <vector>

#include "tools/bench/rails/rail_endpoint.h"
#include "transport/os/process.h"

namespace rollcall::transport {
namespace {

using namespace std::chrono_literals;
using Clock = Instant::clock;

constexpr std::size_t kFanOut = 8;
constexpr std::size_t kRecordBytes = 200;
constexpr std::uint8_t kEchoRequest = 1;  // a packet's first byte
constexpr int kSampleCount = 300;
constexpr Duration kSampleInterval = 3ms;  // long enough for every process to sleep again

struct Configuration {
  const char* name;
  Rail rail;
  bool busy;
};

// Shared memory between the sender and the receiver process.
struct SharedState {
  RailEndpoint::PeerAddress sender;
  std::array<RailEndpoint::PeerAddress, kFanOut> receivers;
  std::atomic<bool> sender_ready;
  std::atomic<bool> receivers_ready;
  alignas(64) std::atomic<std::uint64_t> received_count;
  std::atomic<bool> finished;
};

// One process's event loop and endpoints.
class EndpointGroup {
 public:
  EndpointGroup(const Configuration& config, const std::string& helper_path, std::size_t count,
                const std::function<void(ByteView)>& on_packet)
      : spin_timer_(loop, [this] {
          ::sched_yield();
          spin_timer_.schedule_now();
        }) {
    const RailEndpoint::Options options{
        .rail = config.rail,
        .address = *Address::parse_ip("127.0.0.1", 0),
        .psm2 = {.mode = Psm2Mode::kRequire,
                 .polling = config.busy ? Psm2Polling::kBusy : Psm2Polling::kAdaptive,
                 .helper_path = helper_path}};
    for (std::size_t i = 0; i < count; ++i) endpoints.emplace_back(loop, options, on_packet);
    wait_until([this] { return std::ranges::all_of(endpoints, &RailEndpoint::is_ready); });
    if (config.busy && config.rail == Rail::kUdp) spin_timer_.schedule_now();
  }

  void wait_until(const std::function<bool()>& condition) {
    const Instant deadline = Clock::now() + 60s;
    while (!condition()) {
      if (Clock::now() > deadline) throw std::runtime_error("the other process timed out");
      loop.run_for(20ms);
    }
  }

  EventLoop loop{1};
  std::deque<RailEndpoint> endpoints;

 private:
  Timer spin_timer_;
};

void run_receivers(const Configuration& config, const std::string& helper_path, std::size_t count,
                   SharedState& shared) {
  RailEndpoint* first = nullptr;
  EndpointGroup group(config, helper_path, count, [&](ByteView packet) {
    shared.received_count.fetch_add(1, std::memory_order_relaxed);
    if (packet[0] == kEchoRequest) first->send_packet(shared.sender, packet);
  });
  first = &group.endpoints.front();
  group.wait_until([&] { return shared.sender_ready && first->connect_peer(shared.sender); });
  for (std::size_t i = 0; i < count; ++i) shared.receivers.at(i) = group.endpoints[i].get_address();
  shared.receivers_ready = true;
  group.wait_until([&] { return shared.finished.load(); });
}

class Sender {
 public:
  Sender(const Configuration& config, const std::string& helper_path, std::size_t receivers,
         SharedState& shared)
      : shared_(shared), group_(config, helper_path, 1, [this](ByteView) { echoed_ = true; }) {
    shared.sender = get_endpoint().get_address();
    shared.sender_ready = true;
    group_.wait_until([&] { return shared.receivers_ready.load(); });
    for (std::size_t i = 0; i < receivers; ++i) {
      group_.wait_until([&] { return get_endpoint().connect_peer(shared.receivers.at(i), i + 1); });
    }
  }

  // Half of a round trip.
  double measure_latency_us() {
    Bytes packet(kRecordBytes, kEchoRequest);
    return 0.5 * measure_median_us([&] {
             echoed_ = false;
             send_packet(0, packet);
             while (!echoed_) group_.loop.run_one();
           });
  }

  // Time on the agent's thread until the end of the loop iteration, including the helper wakeup.
  double measure_fan_out_us() {
    const Bytes packet(kRecordBytes);
    bool iteration_done = false;
    Timer iteration_timer(group_.loop, [&] { iteration_done = true; });
    return measure_median_us([&] {
      iteration_done = false;
      for (std::size_t i = 0; i < kFanOut; ++i) send_packet(i, packet);
      iteration_timer.schedule_now();
      while (!iteration_done) group_.loop.run_one();
    });
  }

  // Packets received per second, with the sender at its maximum rate.
  double measure_packet_rate(std::size_t bytes) {
    const Bytes packet(bytes);
    group_.loop.run_for(100ms);
    const std::uint64_t initial_count = shared_.received_count;
    const Instant start = Clock::now();
    while (Clock::now() - start < 1s) {
      int sent_count = 0;
      while (sent_count < 64 && get_endpoint().send_packet(shared_.receivers[0], packet))
        ++sent_count;
      group_.loop.poll_one();
      if (sent_count == 0) ::sched_yield();
    }
    return double(shared_.received_count - initial_count) /
           std::chrono::duration<double>(Clock::now() - start).count();
  }

 private:
  RailEndpoint& get_endpoint() { return group_.endpoints.front(); }

  void send_packet(std::size_t to, ByteView packet) {
    if (!get_endpoint().send_packet(shared_.receivers.at(to), packet))
      throw std::runtime_error("a send failed");
  }

  double measure_median_us(const std::function<void()>& action) {
    std::vector<double> samples;
    for (int i = 0; i < kSampleCount; ++i) {
      group_.loop.run_for(kSampleInterval + i % 7 * 1ms);  // avoids phase lock with a poller
      const Instant start = Clock::now();
      action();
      samples.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
    std::ranges::sort(samples);
    return samples[samples.size() / 2];
  }

  SharedState& shared_;
  bool echoed_ = false;
  EndpointGroup group_;
};

void run_with_receivers(const Configuration& config, const std::string& helper_path,
                        std::size_t count, const std::function<void(Sender&)>& benchmark) {
  void* memory = ::mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  SharedState& shared = *new (memory) SharedState{};
  const pid_t child = fork_child();
  if (child == 0) {
    run_receivers(config, helper_path, count, shared);
    ::_exit(0);
  }
  {
    Sender sender(config, helper_path, count, shared);
    benchmark(sender);
  }
  shared.finished = true;
  wait_for_process(child);
}

void print_result(const Configuration& config, const char* metric, double value) {
  std::println(R"({{"setup": "{}", "figure": "{}", "value": {:.3f}}})", config.name, metric, value);
  std::fflush(stdout);
}

void run_benchmarks(const Configuration& config, const std::string& helper_path) {
  run_with_receivers(config, helper_path, 1, [&](Sender& sender) {
    print_result(config, "one-way latency, us", sender.measure_latency_us());
    print_result(config, "packets a second, 200 bytes", sender.measure_packet_rate(kRecordBytes));
    print_result(config, "packets a second, 1352 bytes",
                 sender.measure_packet_rate(kMaxDatagramBytes));
  });
  if (config.busy) return;  // nine spinning helpers would need nine cores
  run_with_receivers(config, helper_path, kFanOut, [&](Sender& sender) {
    print_result(config, "fan-out to 8, us", sender.measure_fan_out_us());
  });
}

}  // namespace
}  // namespace rollcall::transport

int main(int argc, char** argv) {
  using namespace rollcall;
  if (argc != 2) {
    std::fputs("usage: rails PATH-OF-ROLLCALL-PSM2\n", stderr);
    return 2;
  }
  transport::run_benchmarks({"udp", Rail::kUdp, false}, argv[1]);
  transport::run_benchmarks({"udp, spinning", Rail::kUdp, true}, argv[1]);
  transport::run_benchmarks({"psm2", Rail::kPsm2, false}, argv[1]);
  transport::run_benchmarks({"psm2, busy", Rail::kPsm2, true}, argv[1]);
}
