// The agent's side of the PSM2 rail on a node with an adapter. sysfs is simulated by a directory of
// regular files, and the helper is fake_helper.

#include "transport/psm2/adapter.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/eventfd.h>

#include <cstdlib>
#include <optional>
#include <set>
#include <thread>

#include "tests/unit/transport/isolated_host.h"
#include "transport/psm2/helper/packet_waiter.h"
#include "transport/psm2/port_monitor.h"
#include "transport/psm2/rail.h"
#include "transport/psm2/route_table.h"

namespace rollcall::transport {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr Psm2Endpoint make_peer(std::uint64_t lid, std::uint32_t epoch = 1) {
  return {.id = lid << 16 | 0x0102, .epoch = epoch};
}

const std::string kClassDirectory = kScratchDirectory + std::string("/sys/class/infiniband/");
const std::string kBindToHfi1 = "ln -s ../../bus/pci/drivers/hfi1 device/driver; ";

class Adapter : public IsolatedHostTest {
 protected:
  Adapter() {
    ::unsetenv("PSM2_DEVICES");
    ::unsetenv("PSM2_MULTIRAIL");
    ::setenv("HFI_SYSFS_PATH", (kClassDirectory + "hfi1_0").c_str(), 1);
  }

  static void write_sysfs_adapter(int unit, const std::string& state, int free_context_count) {
    write_device("hfi1_" + std::to_string(unit), state, free_context_count);
  }

  // Then runs `commands` in the device's directory.
  static void write_device(const std::string& name, const std::string& state,
                           int free_context_count, const std::string& commands = "") {
    run_shell("mkdir -p " + kClassDirectory + name + "; cd " + kClassDirectory + name +
              "; mkdir -p ports/1 device; echo " + state + " > ports/1/state; echo " +
              std::to_string(free_context_count) + " > nfreectxts; " + commands);
  }

  void start_rail() {
    rail.emplace(
        *loop, options,
        Psm2Rail::Callbacks{
            .on_packet = [](ByteView) { FAIL(); },
            .on_status_change = [this](const Psm2Status& status) { changes.push_back(status); },
            .on_peer_dropped = [](const Psm2Endpoint&, const std::string&) {}});
    ASSERT_TRUE(wait_for_changes(1));
  }

  bool wait_for_changes(std::size_t count) {
    return wait_until([&] { return changes.size() >= count; });
  }

  bool wait_until_sent(const Psm2Endpoint& peer) {
    return wait_until([&] {
      rail->connect_peer(peer);
      return rail->send_packet(peer, to_bytes("x"));
    });
  }

  Psm2Options options{.task_count = 8, .helper_path = "tests/unit/transport/psm2/fake_helper"};
  std::optional<Psm2Rail> rail;
  std::vector<Psm2Status> changes;
};

TEST_F(Adapter, MissingAdapterStartsNoProcessAndIsFatalOnlyWithRequire) {
  for (const Psm2Mode mode : {Psm2Mode::kAuto, Psm2Mode::kRequire}) {
    options.mode = mode;
    changes.clear();
    start_rail();
    EXPECT_THAT(changes[0].reason, HasSubstr("no Omni-Path adapter"));
    EXPECT_EQ(changes[0].fatal, mode == Psm2Mode::kRequire);
    EXPECT_EQ(rail->get_counters().helper_start_count, 0U);
  }
}

TEST_F(Adapter, AutoModeReservesOneContextPerTaskOnEachAdapter) {
  write_sysfs_adapter(0, "4: ACTIVE", 8);
  EXPECT_THAT(psm2::select_device(options, true).error, HasSubstr("the job's 8 tasks"));
  EXPECT_EQ(psm2::select_device({.task_count = 7}, true).error, "");
  EXPECT_EQ(psm2::select_device({.mode = Psm2Mode::kRequire, .task_count = 8}, true).error, "");
  write_sysfs_adapter(1, "1: DOWN", 9);
  EXPECT_NE(psm2::select_device(options, true).error, "");
  write_sysfs_adapter(1, "4: ACTIVE", 8);
  EXPECT_NE(psm2::select_device(options, true).error, "");
  write_sysfs_adapter(1, "4: ACTIVE", 9);
  EXPECT_EQ(psm2::select_device(options, true).unit, 1);
  ::setenv("HFI_UNIT", "0", 1);
  EXPECT_NE(psm2::select_device(options, true).error, "");
  EXPECT_EQ(psm2::select_device(options, false).unit, 0);
}

TEST_F(Adapter, AnAdapterServesAtMostOneTaskPerLocalCpu) {
  write_device("hfi1_0", "4: ACTIVE", 4, "echo 0-3 > device/local_cpulist");
  write_device("hfi1_1", "4: ACTIVE", 5, "echo 4-6,9 > device/local_cpulist");
  EXPECT_EQ(psm2::select_device(options, true).unit, 1);
  EXPECT_NE(psm2::select_device({.task_count = 9}, true).error, "");
  ::setenv("PSM2_MULTIRAIL", "1", 1);
  EXPECT_NE(psm2::select_device(options, true).error, "");
  ::unsetenv("PSM2_MULTIRAIL");
  write_device("hfi1_0", "4: ACTIVE", 5, "echo 0-4 > device/local_cpulist");
  write_device("hfi1_1", "4: ACTIVE", 4);
  EXPECT_NE(psm2::select_device(options, true).error, "");
}

TEST_F(Adapter, RenamedAdaptersAreFoundByDriverAndNumberedByTheirInterrupts) {
  write_device("mlx5_0", "4: ACTIVE", 99, "ln -s ../../bus/pci/drivers/mlx5_core device/driver");
  EXPECT_TRUE(psm2::list_adapters().empty());
  write_device("opap59s0", "4: ACTIVE", 20, kBindToHfi1);
  EXPECT_EQ(psm2::select_device(options, true).unit, 0);

  const auto name_interrupt = [](const std::string& irq, const std::string& name) {
    const std::string directory = "../../../kernel/irq/" + irq;
    return "mkdir -p device/msi_irqs/" + irq + " " + directory + "; echo " + name + " > " +
           directory + "/actions";
  };
  write_device("opap59s0", "4: ACTIVE", 20, name_interrupt("40", "hfi1_1 kctxt0"));
  write_device("opap94s0", "2: INIT", 20, kBindToHfi1 + name_interrupt("70", "hfi1_0"));
  const psm2::DeviceSelection device = psm2::select_device(options, true);
  EXPECT_EQ(device.unit, 1);
  EXPECT_EQ(device.directory, kClassDirectory + "opap59s0");
  start_rail();
  EXPECT_TRUE(changes[0].endpoint) << changes[0].reason;
  ::setenv("HFI_UNIT", "0", 1);
  EXPECT_THAT(psm2::select_device(options, true).error, HasSubstr("opap94s0 is init"));
}

TEST_F(Adapter, Cn5000PublishesItsSecondPortAndStartsNoHelper) {
  write_device("hfi1_0", "1: DOWN", 99,
               kBindToHfi1 + "mkdir ports/2; echo 4: ACTIVE > ports/2/state");
  std::vector<PortState> states;
  const PortMonitor monitor(*loop, [&](PortState state) { states.push_back(state); });
  EXPECT_EQ(monitor.get_state(), PortState::kActive);
  start_rail();
  EXPECT_THAT(changes[0].reason, HasSubstr("CN5000"));
  EXPECT_EQ(rail->get_counters().helper_start_count, 0U);

  write_device("hfi1_0", "2: INIT", 99, "echo 1: DOWN > ports/2/state");
  ASSERT_TRUE(wait_until([&] { return !states.empty(); }));
  EXPECT_THAT(states, ElementsAre(PortState::kInit));
  write_device("hfi1_0", "4: ACTIVE", 99, "rm -r ports/2; echo 0x434e > device/vendor");
  EXPECT_TRUE(psm2::select_device(options, true).is_permanent);
  write_sysfs_adapter(1, "4: ACTIVE", 9);
  EXPECT_EQ(psm2::select_device(options, true).unit, 1);
}

TEST_F(Adapter, RailStartsWhenPortIsActiveAndReportsEachChangeOnce) {
  write_sysfs_adapter(0, "2: INIT", 9);
  std::vector<PortState> states;
  const PortMonitor monitor(*loop, [&](PortState state) { states.push_back(state); });
  EXPECT_EQ(monitor.get_state(), PortState::kInit);
  start_rail();
  run_loop_for(std::chrono::milliseconds(200));  // two more attempts
  write_sysfs_adapter(0, "4: ACTIVE", 9);
  ASSERT_TRUE(wait_until([&] { return rail->get_status().endpoint && !states.empty(); }));
  EXPECT_THAT(states, ElementsAre(PortState::kActive));
  ASSERT_EQ(changes.size(), 2U);
  EXPECT_THAT(changes[0].reason, HasSubstr("hfi1_0 is init"));
}

TEST_F(Adapter, AbortedHelperIsRestartedWithANewEndpointId) {
  write_sysfs_adapter(0, "4: ACTIVE", 20);
  start_rail();
  std::set<std::uint64_t> ids{changes[0].endpoint.id};
  for (const std::string fault : {"corrupt", "abort"}) {
    run_shell("echo " + fault + " > " + kScratchDirectory + "/fault");
    const std::size_t previous_count = changes.size();
    ASSERT_TRUE(wait_until_sent(make_peer(7)) && wait_for_changes(previous_count + 2));
    EXPECT_THAT(changes[previous_count].reason, HasSubstr("signal 6"));
    EXPECT_TRUE(ids.insert(changes.back().endpoint.id).second);
  }
  EXPECT_THAT(changes.at(3).reason, HasSubstr("link went down"));
  run_shell(std::string("cd ") + kScratchDirectory + "; flock context1 true; flock context2 true");
}

TEST_F(Adapter, PeerThatReusesItsIdIsReachedAfterHelperRestart) {
  write_sysfs_adapter(0, "4: ACTIVE", 20);
  start_rail();
  ASSERT_TRUE(wait_until_sent(make_peer(7, 1)));
  rail->release_peer(make_peer(7, 1));
  ASSERT_TRUE(wait_until_sent(make_peer(7, 2)));
  ASSERT_EQ(changes.size(), 3U);
  EXPECT_THAT(changes[1].reason, HasSubstr("reused its endpoint id"));
  EXPECT_NE(changes[2].endpoint.id, changes[0].endpoint.id);
}

// An eventfd stands in for the adapter's descriptor.
class AdapterDescriptor : public IsolatedHostTest {
 protected:
  // Returns whether the descriptor was reported readable. The policy's clock is `now`.
  bool wait_once(Duration timeout) {
    const psm2::WaitResult result =
        psm2::wait_for_descriptors(-1, policy.get_descriptor(now), timeout);
    policy.record_wait(result, now);
    return result.is_device_ready;
  }

  Descriptor device{::eventfd(0, EFD_NONBLOCK)};
  psm2::AdapterWaitPolicy policy{device.get()};
  Instant now = Instant::clock::now();
};

TEST_F(AdapterDescriptor, IsFoundAmongTheOpenFilesOrElseTimedPollingIsUsed) {
  EXPECT_EQ(psm2::AdapterWaitPolicy(psm2::find_adapter_descriptor()).get_timeout(),
            psm2::kTimedPollInterval);
  const Descriptor file(::open("/dev/hfi1_0", O_RDWR));
  EXPECT_EQ(psm2::find_adapter_descriptor(), file.get());
}

TEST_F(AdapterDescriptor, WakesTheWaiterAndIsTrustedWhilePacketsArrive) {
  EXPECT_FALSE(wait_once(1ms));
  const std::jthread sender([&] { ::eventfd_write(device.get(), 1); });
  for (int i = 0; i < 3 * policy.kMaxSpuriousWakeups; ++i) {
    ASSERT_TRUE(wait_once(20s));
    policy.record_progress();
  }
  EXPECT_EQ(policy.get_timeout(), psm2::kBackstopInterval);
}

TEST_F(AdapterDescriptor, OneThatNeverBlocksIsIgnoredAndRetriedLater) {
  ::eventfd_write(device.get(), 1);
  for (int round = 0; round < 2; ++round) {
    int wakeup_count = 0;
    while (wakeup_count < 1000 && wait_once(1ms)) ++wakeup_count;
    EXPECT_EQ(wakeup_count, policy.kMaxSpuriousWakeups);
    EXPECT_EQ(policy.get_timeout(), psm2::kTimedPollInterval);
    now += policy.kRetryInterval;
  }
  eventfd_t count = 0;
  ::eventfd_read(device.get(), &count);
  EXPECT_FALSE(wait_once(1ms));
  EXPECT_EQ(policy.get_timeout(), psm2::kBackstopInterval);
}

TEST_F(AdapterDescriptor, OneThatMissesWakeupsIsPolledOnATimerUntilItWorks) {
  const psm2::WaitResult at_timeout{.is_device_ready = true, .elapsed = psm2::kBackstopInterval};
  const psm2::WaitResult with_agent{
      .is_agent_ready = true, .is_device_ready = true, .elapsed = 9ms};
  const psm2::WaitResult already_queued{.is_device_ready = true, .elapsed = 2us};
  for (const psm2::WaitResult& result : {at_timeout, with_agent, already_queued, at_timeout}) {
    EXPECT_FALSE(policy.is_faulty());
    policy.record_wait(result, now);
  }
  EXPECT_EQ(policy.get_timeout(), psm2::kTimedPollInterval);
  policy.record_wait({.is_device_ready = true, .elapsed = psm2::kTimedPollInterval}, now);
  EXPECT_TRUE(policy.is_faulty());
  policy.record_wait({.is_device_ready = true, .elapsed = 9ms}, now);
  EXPECT_FALSE(policy.is_faulty());
}

class Routes : public testing::Test {
 protected:
  // Simulates a helper whose connects all succeed. Returns the number of connect requests.
  std::size_t complete_connects() {
    std::size_t request_count = 0;
    channel->to_helper.consume_records([&](psm2::RingBuffer::Header header, ByteView body) {
      if (header.kind != psm2::kConnect) return;
      const auto* request = reinterpret_cast<const psm2::ConnectRequest*>(body.data());
      channel->routes[header.route].result = {request->sequence, psm2::RouteState::kOpen};
      ++request_count;
    });
    return request_count;
  }

  std::unique_ptr<psm2::Channel> channel = std::make_unique<psm2::Channel>();
  psm2::RouteTable routes{*channel, make_peer(1).id};
};

TEST_F(Routes, InvalidPeerIdsAreRejectedAndReportedOnce) {
  const std::uint64_t other_subnet = make_peer(2).id | std::uint64_t{5} << 48;
  for (const std::uint64_t id :
       {make_peer(2).id | 7, make_peer(1).id, std::uint64_t{0x70000000a}, other_subnet}) {
    routes.connect_peer({.id = id});
  }
  EXPECT_EQ(complete_connects(), 0U);
  std::vector<std::string> reasons;
  for (int i = 0; i < 30; ++i)
    routes.check_routes([&](auto, const auto& reason) { reasons.push_back(reason); });
  EXPECT_THAT(reasons, ElementsAre(HasSubstr("format"), HasSubstr("own endpoint id"),
                                   HasSubstr("PSM2_DEVICES"), HasSubstr("subnet")));
}

TEST_F(Routes, TenThousandPeersRespectTheLimitAndEvictNoActiveRoute) {
  const Psm2Endpoint observer = make_peer(2);
  routes.connect_peer(observer);
  complete_connects();
  for (std::uint64_t lid = 3; lid < 10'003; ++lid) {
    routes.connect_peer(make_peer(lid));
    ASSERT_EQ(routes.send_packet(make_peer(lid), {}), psm2::RouteTable::SendResult::kNoRoute);
    ASSERT_EQ(complete_connects(), 1U);
    ASSERT_NE(routes.send_packet(observer, {}), psm2::RouteTable::SendResult::kNoRoute);
  }
  EXPECT_EQ(routes.get_connection_count(), psm2::kMaxRoutes);
  EXPECT_EQ(channel->restart_reasons, 0U);
}

}  // namespace
}  // namespace rollcall::transport
