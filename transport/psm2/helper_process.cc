#include "transport/psm2/helper_process.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <format>
#include <thread>
#include <utility>
#include <vector>

#include "transport/os/process.h"
#include "transport/os/setup_error.h"
#include "transport/os/signal_mask.h"
#include "transport/psm2/endpoint_id.h"
#include "transport/psm2/helper_environment.h"

namespace rollcall::psm2 {
namespace {

using transport::SetupError;

constexpr std::size_t kMaxLineBytes = 300;
constexpr int kExitGraceMilliseconds = 100;

std::string get_helper_path(const transport::Psm2Options& options) {
  if (!options.helper_path.empty()) return options.helper_path;
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("rollcall-psm2");
}

pid_t spawn_helper(const std::string& program, const DeviceSelection& device, int memory,
                   int socket) {
  const std::vector<std::string> variables = make_helper_environment(environ, device.unit);
  const std::vector<char*> environment = make_argv(variables);
  // A scheduler or terminal signals both processes; the helper must still send the agent's leave.
  SpawnOptions options{.redirections = {{socket, STDOUT_FILENO},
                                        {socket, kSocketDescriptor},
                                        {memory, kMemoryDescriptor}},
                       .environment = environment.data(),
                       .signal_mask = make_signal_set({SIGTERM, SIGINT, SIGHUP, SIGPIPE})};
  Descriptor sysfs;
  if (device.unit >= 0) {
    sysfs.reset(::open(device.directory.c_str(), O_PATH | O_CLOEXEC));
    if (!sysfs) throw SetupError("open " + device.directory, errno);
    // Through stdin, since `sysfs` may equal either target, which would stay close-on-exec.
    options.redirections.insert(options.redirections.begin(), {sysfs.get(), STDIN_FILENO});
    options.redirections.emplace_back(STDIN_FILENO, kSysfsPrefixDescriptor);
    options.redirections.emplace_back(STDIN_FILENO, get_sysfs_descriptor(device.unit));
  }
  options.redirections.emplace_back(-1, STDIN_FILENO);
  const auto pid = spawn_process({program, "serve"}, options);
  if (pid) return *pid;
  throw SetupError("start " + program, pid.error(),
                   pid.error() == ENOENT ? "install it in the same directory as rollcall" : "");
}

}  // namespace

HelperProcess::HelperProcess(transport::EventLoop& loop, const transport::Psm2Options& options,
                             const DeviceSelection& device, std::function<void()> on_wakeup)
    : on_wakeup_(std::move(on_wakeup)) {
  // A memfd, since /dev/shm may be full. Sealed, so that the helper cannot cause SIGBUS here.
  const Descriptor memory(mapping_.create_memfd("rollcall-psm2"));
  Channel& channel = *new (&get_channel()) Channel;
  channel.agent_pid = ::getpid();
  channel.unit = device.unit;
  channel.polling = options.polling;

  std::array<int, 2> sockets{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    throw SetupError("create a socket for rollcall-psm2", errno);
  }
  const Descriptor helper_socket(sockets[1]);
  socket_.emplace(loop, Descriptor(sockets[0]), [this] { read_socket(); });
  pid_ = spawn_helper(get_helper_path(options), device, memory.get(), helper_socket.get());
}

// Killing a helper during a send can deadlock its peer's queue, so close the socket first.
HelperProcess::~HelperProcess() {
  socket_.reset();
  for (int waited_ms = 0; !try_reap() && waited_ms < 2 * kExitGraceMilliseconds; ++waited_ms) {
    if (waited_ms == kExitGraceMilliseconds) kill_process();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void HelperProcess::send_wakeup() {
  if (socket_ && get_channel().to_helper.claim_wakeup()) {
    ::send(socket_->get_descriptor(), "", 1, MSG_NOSIGNAL);
  }
}

void HelperProcess::kill_process() const {
  if (!wait_status_) ::kill(pid_, SIGKILL);
}

bool HelperProcess::try_reap() {
  if (wait_status_) return true;
  int status = 0;
  if (::waitpid(pid_, &status, WNOHANG) == 0) return false;
  wait_status_ = status;
  remove_segment(make_shared_memory_id(pid_));
  return true;
}

std::string HelperProcess::describe_exit() const {
  std::string text =
      WIFSIGNALED(*wait_status_)
          ? std::format("rollcall-psm2 was killed by signal {}", WTERMSIG(*wait_status_))
          : std::format("rollcall-psm2 exited with status {}", WEXITSTATUS(*wait_status_));
  return last_line_.empty() ? text : text + ": " + last_line_;
}

void HelperProcess::read_socket() {
  std::array<char, 1024> bytes;
  const ssize_t count = ::recv(socket_->get_descriptor(), bytes.data(), bytes.size(), 0);
  if (count == 0 || (count < 0 && errno != EAGAIN)) socket_.reset();
  for (ssize_t i = 0; i < count; ++i) {
    if (bytes[i] == '\n') line_ended_ = true;
    if (bytes[i] < ' ' || bytes[i] > '~') continue;
    if (std::exchange(line_ended_, false)) last_line_.clear();
    if (last_line_.size() < kMaxLineBytes) last_line_ += bytes[i];
  }
  on_wakeup_();
}

}  // namespace rollcall::psm2
