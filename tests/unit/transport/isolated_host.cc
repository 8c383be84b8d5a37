#include "tests/unit/transport/isolated_host.h"

#include <sched.h>
#include <unistd.h>

#include <boost/asio/io_context.hpp>
#include <cstdlib>
#include <fstream>

#include "transport/os/setup_error.h"

namespace rollcall::transport {
namespace {

using namespace std::chrono_literals;

class NamespaceEnvironment : public testing::Environment {
  void SetUp() override {
    const std::string user = std::to_string(::geteuid());
    const std::string group = std::to_string(::getegid());
    ASSERT_EQ(::unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS), 0);
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << "0 " + user + " 1";
    std::ofstream("/proc/self/gid_map") << "0 " + group + " 1";
    // libpsm2 11.2.185 requires an adapter's device file even when it uses no adapter.
    run_shell(R"(ip link set lo up
             mount -t tmpfs none /run
             mkdir /run/dev && mount -t tmpfs none /run/dev && cd /run/dev
             mkdir shm && touch null hfi1_0 && mount --bind /dev/null null
             mount --no-mtab --move /run/dev /dev)");
  }
};

const auto* const kNamespaces = testing::AddGlobalTestEnvironment(new NamespaceEnvironment);

}  // namespace

IsolatedHostTest::IsolatedHostTest() : loop(std::make_shared<EventLoop>(1)) {
  run_shell(std::string("mkdir -p ") + kScratchDirectory + "/hfi1_0");
  ::setenv("PSM2_DEVICES", "self,shm", 1);
  ::setenv("HFI_SYSFS_PATH", (std::string(kScratchDirectory) + "/hfi1_0").c_str(), 1);
  ::unsetenv("HFI_UNIT");
}

IsolatedHostTest::~IsolatedHostTest() { run_shell(std::string("rm -r ") + kScratchDirectory); }

bool IsolatedHostTest::wait_until(const std::function<bool()>& condition) {
  const Instant deadline = Instant::clock::now() + 20s;
  const auto work_guard = boost::asio::make_work_guard(*loop);
  while (!condition()) {
    if (Instant::clock::now() > deadline) return false;
    loop->restart();
    loop->run_one_for(2ms);
  }
  return true;
}

std::size_t IsolatedHostTest::run_loop_for(Duration duration) {
  const auto work_guard = boost::asio::make_work_guard(*loop);
  loop->restart();
  return loop->run_for(duration);
}

ScopedDescriptorExhaustion::ScopedDescriptorExhaustion() {
  ::getrlimit(RLIMIT_NOFILE, &previous_limit_);
  const rlimit zero_limit{.rlim_cur = 0, .rlim_max = previous_limit_.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &zero_limit);
}

ScopedDescriptorExhaustion::~ScopedDescriptorExhaustion() {
  ::setrlimit(RLIMIT_NOFILE, &previous_limit_);
}

void run_shell(const std::string& commands) {
  // NOLINTNEXTLINE(bugprone-command-processor): the commands are the tests' own shell scripts
  ASSERT_EQ(std::system(("set -e; PATH=$PATH:/usr/sbin:/sbin; " + commands).c_str()), 0)
      << commands;
}

Address parse_ip(const std::string& text, std::uint16_t port) {
  return *Address::parse_ip(text, port);
}

ByteView to_bytes(std::string_view text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

std::string to_text(ByteView bytes) { return {bytes.begin(), bytes.end()}; }

std::string capture_setup_error(const std::function<void()>& action) {
  try {
    action();
  } catch (const SetupError& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace rollcall::transport
