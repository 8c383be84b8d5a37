// A fake rollcall-psm2 with adapter-specific behaviour. Like the driver, it allocates the lowest
// free context, which determines the id. Every connect succeeds, and packets are discarded. The
// file `fault` in kScratchDirectory selects a fault to inject.

#include <fcntl.h>
#include <sys/file.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#include "transport/psm2/helper/agent_connection.h"
#include "transport/psm2/helper/packet_waiter.h"

namespace {

using namespace rollcall::psm2;

const std::string kScratchDirectory = "/dev/scratch/";

std::uint64_t acquire_context() {
  for (std::uint64_t context = 1;; ++context) {
    const std::string file = kScratchDirectory + "context" + std::to_string(context);
    if (::flock(::open(file.c_str(), O_CREAT, 0600), LOCK_EX | LOCK_NB) == 0) return context;
  }
}

void handle_command(Channel& channel, RingBuffer::Header header, rollcall::ByteView body) {
  std::string fault;
  std::ifstream(kScratchDirectory + "fault") >> fault;
  if (header.kind == kConnect) {
    ConnectRequest request;
    std::memcpy(&request, body.data(), sizeof request);
    channel.routes.at(header.route).result = ConnectResult{request.sequence, RouteState::kOpen};
  } else if (fault == "abort") {
    std::fputs("link went down\n", stderr);
    std::abort();
  } else if (fault == "corrupt") {
    std::memset(static_cast<void*>(&channel.routes), 0xf1, sizeof channel.routes);
    std::memset(static_cast<void*>(&channel.to_agent), 0xf1, 64);
    wake_agent();
    std::abort();
  }
}

}  // namespace

int main() {
  Channel& channel = attach_to_agent();
  // libpsm2 requires that the path is a directory, and appends the unit to it.
  const std::string sysfs = std::getenv("HFI_SYSFS_PATH");
  if (!std::ifstream(sysfs + "/.") ||
      !std::ifstream(sysfs + std::to_string(channel.unit) + "/nfreectxts")) {
    return 1;
  }
  publish_endpoint_id(channel, 0x1'0002 | acquire_context() << 8);
  while (read_agent_wakeups()) {
    wait_for_descriptors(kSocketDescriptor, -1, kTimedPollInterval);
    channel.to_helper.consume_records(
        [&](auto header, auto body) { handle_command(channel, header, body); });
    ++channel.poll_count;
  }
}
