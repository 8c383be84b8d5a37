#include "transport/psm2/helper/agent_connection.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <stdexcept>

#include "transport/os/memory_mapping.h"
#include "transport/psm2/endpoint_id.h"

namespace rollcall::psm2 {
namespace {

pid_t agent_pid = 0;
std::array<char, 64> own_segment_path{};

// A fallback: the poll loop detects the agent's exit first, unless libpsm2 is spinning.
void schedule_exit_if_orphaned(int /*signal*/) {
  if (::getppid() != agent_pid) ::alarm(1);
}

}  // namespace

Channel& attach_to_agent() {
  static table::MemoryMapping mapping(sizeof(Channel));
  auto* channel = &mapping.get_object<Channel>();
  if (!mapping.attach_memfd(kMemoryDescriptor, true) || channel->version != kChannelVersion) {
    throw std::runtime_error("it was not started by a rollcall agent of its own version");
  }

  agent_pid = channel->agent_pid;
  get_segment_path(make_shared_memory_id(::getpid()))
      .copy(own_segment_path.data(), own_segment_path.size() - 1);
  // SIGCONT as the parent-death signal: unlike SIGKILL it allows removing the segment, and unlike
  // other signals it is delivered to a stopped process.
  std::signal(SIGCONT, schedule_exit_if_orphaned);
  std::signal(SIGALRM, exit_helper);
  ::prctl(PR_SET_PDEATHSIG, SIGCONT);
  if (::getppid() != agent_pid) exit_helper(0);

  // libpsm2 aborts on routine events, which must not fill the job's directory with core files.
  const rlimit zero_limit{};
  ::setrlimit(RLIMIT_CORE, &zero_limit);
  return *channel;
}

void publish_endpoint_id(Channel& channel, std::uint64_t id) {
  channel.endpoint_id = id;
  wake_agent();
}

void wake_agent() { ::send(kSocketDescriptor, "", 1, MSG_NOSIGNAL); }

bool read_agent_wakeups() {
  std::array<char, 64> wakeup_bytes;
  const ssize_t count = ::recv(kSocketDescriptor, wakeup_bytes.data(), wakeup_bytes.size(), 0);
  return count > 0 || (count < 0 && errno == EAGAIN);
}

void exit_helper(int status) {
  ::unlink(own_segment_path.data());
  ::_exit(status);
}

}  // namespace rollcall::psm2
