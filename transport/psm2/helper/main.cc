// rollcall-psm2: the only process of an agent that links libpsm2. See docs/psm2.md for why.

#include <sched.h>

#include <cstdio>
#include <exception>
#include <string_view>

#include "transport/psm2/helper/agent_connection.h"
#include "transport/psm2/helper/packet_waiter.h"
#include "transport/psm2/helper/peer_wakeup.h"
#include "transport/psm2/helper/relay.h"

namespace rollcall::psm2 {
namespace {

// Sleeps until the agent or a peer sends a packet, on either device.
class Sleeper {
 public:
  // On an adapter, the endpoint must be open.
  explicit Sleeper(Channel& channel)
      : channel_(channel),
        wakeup_(channel.unit < 0 ? open_wakeup_descriptor() : Descriptor()),
        policy_(wakeup_ ? -1 : find_adapter_descriptor()) {}

  void record_progress() { policy_.record_progress(); }

  // Returns false if the agent has disconnected.
  bool sleep_until_packet(Instant now) {
    if (!channel_.to_helper.prepare_to_sleep()) return true;
    const WaitResult result = wakeup_ ? wait_for_peer_signal() : wait_for_adapter(now);
    channel_.to_helper.cancel_sleep();
    return !result.is_agent_ready || read_agent_wakeups();
  }

 private:
  WaitResult wait_for_peer_signal() {
    const WaitResult result =
        wait_for_descriptors(kSocketDescriptor, wakeup_.get(), kBackstopInterval);
    if (result.is_device_ready) clear_wakeup(wakeup_.get());
    return result;
  }

  WaitResult wait_for_adapter(Instant now) {
    const WaitResult result =
        wait_for_descriptors(kSocketDescriptor, policy_.get_descriptor(now), policy_.get_timeout());
    policy_.record_wait(result, now);
    channel_.uses_timed_polling = policy_.is_faulty();
    return result;
  }

  Channel& channel_;
  Descriptor wakeup_;  // on the shared-memory device
  AdapterWaitPolicy policy_;
};

void run_poll_loop() {
  Channel& channel = attach_to_agent();
  const bool busy_polling = channel.polling == transport::Psm2Polling::kBusy;
  Relay relay(channel);
  Sleeper sleeper(channel);
  publish_endpoint_id(channel, relay.get_id());

  Instant next_agent_check = Instant::clock::now();
  for (bool agent_alive = true; agent_alive;) {
    const Instant now = Instant::clock::now();
    const Relay::Activity activity = relay.poll_once(now);
    channel.poll_count.fetch_add(1, std::memory_order_relaxed);
    if (activity.has_progressed) sleeper.record_progress();

    if (!busy_polling && !activity.has_pending_work) {
      agent_alive = sleeper.sleep_until_packet(now);
    } else if (now >= next_agent_check) {
      next_agent_check = now + kTimedPollInterval;
      agent_alive = read_agent_wakeups();
    } else {
      ::sched_yield();
    }
  }

  relay.poll_once(Instant::clock::now());  // send the agent's last packets
}

}  // namespace
}  // namespace rollcall::psm2

int main(int argc, char** argv) {
  if (argc != 2 || std::string_view(argv[1]) != "serve") {
    std::fputs("rollcall-psm2 is started by 'rollcall agent', and cannot be run directly\n",
               stderr);
    return 2;
  }
  try {
    rollcall::psm2::run_poll_loop();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    rollcall::psm2::exit_helper(1);
  }
  rollcall::psm2::exit_helper(0);
}
