#include "transport/psm2/helper/packet_waiter.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>

namespace rollcall::psm2 {
namespace {

// A shorter wait may have found a packet that was already queued, which needs no interrupt.
constexpr Duration kMinSleepTime = std::chrono::milliseconds(1);

}  // namespace

WaitResult wait_for_descriptors(int agent_socket, int device, Duration timeout) {
  std::array<pollfd, 2> descriptors{
      {{.fd = agent_socket, .events = POLLIN}, {.fd = device, .events = POLLIN}}};
  const Instant start = Instant::clock::now();
  ::poll(descriptors.data(), descriptors.size(),
         int(std::chrono::ceil<std::chrono::milliseconds>(timeout).count()));
  return {.is_agent_ready = descriptors[0].revents != 0,
          .is_device_ready = descriptors[1].revents != 0,
          .elapsed = Instant::clock::now() - start};
}

int find_adapter_descriptor() {
  std::error_code ignored;
  for (const auto& link : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    if (std::filesystem::read_symlink(link, ignored).native().starts_with("/dev/hfi1_"))
      return std::stoi(link.path().filename());
  }
  return -1;
}

void AdapterWaitPolicy::record_wait(const WaitResult& result, Instant now) {
  if (now < retry_at_) return;
  if (!result.is_device_ready) {
    spurious_count_ = 0;
    never_blocks_ = false;
  } else if (++spurious_count_ >= kMaxSpuriousWakeups) {
    spurious_count_ = 0;
    never_blocks_ = true;
    retry_at_ = now + kRetryInterval;
  } else if (result.elapsed >= kMinSleepTime) {
    // poll() checks every descriptor again before it returns, whatever ended the sleep.
    const bool is_missed = result.is_agent_ready || result.elapsed >= get_timeout();
    missed_count_ = is_missed ? std::min(missed_count_ + 1, kMaxMissedWakeups) : 0;
    never_blocks_ = false;
  }
}

}  // namespace rollcall::psm2
