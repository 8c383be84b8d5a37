#include "tools/rollcall/run/pipe_relay.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <string_view>
#include <utility>

#include "transport/os/signal_mask.h"

// On the channel, `run` sends a request's id, and the relay responds with that id and the tail. At
// its exit, `run` shuts the channel down and waits: for EOF if the relay exits, or for the notice.
namespace rollcall::run {
namespace {

constexpr char kDetachNotice = 0;  // not a request's id
constexpr int kTailTimeoutMs = 1000;
// For a destination that nobody reads, which must not delay the exit for long.
constexpr int kStallTimeoutMs = 1000;
// Each request reads ahead of a stalled destination, up to this total.
constexpr std::size_t kMaxBufferedBytes = std::size_t{1} << 20;

// The relay's descriptors.
constexpr int kSource = STDIN_FILENO;
constexpr int kChannel = STDOUT_FILENO;
constexpr int kDestination = STDERR_FILENO;

// A launcher may have closed a standard descriptor, which a new one must not become.
Descriptor duplicate_descriptor(int descriptor) {
  return Descriptor(::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

std::array<Descriptor, 2> adopt_pair(const std::array<int, 2>& fds) {
  const std::array<Descriptor, 2> originals{Descriptor(fds[0]), Descriptor(fds[1])};
  return {duplicate_descriptor(fds[0]), duplicate_descriptor(fds[1])};
}

class RelayProcess {
 public:
  RelayProcess(std::size_t max_tail_bytes, int stall_timeout_ms)
      : max_tail_bytes_(max_tail_bytes), stall_timeout_ms_(stall_timeout_ms) {}

  void relay_until_closed() {
    while (true) {
      const bool is_flushed = sent_count_ == buffer_.size();
      std::array<pollfd, 3> states{{{is_flushed ? kSource : -1, POLLIN, 0},
                                    {kDestination, short(is_flushed ? 0 : POLLOUT), 0},
                                    {phase_ == Phase::kServing ? kChannel : -1, POLLIN, 0}}};
      const auto& [source, destination, channel] = states;
      const int timeout_ms = phase_ != Phase::kFlushing ? -1 : is_flushed ? 0 : stall_timeout_ms_;
      const int ready_count = ::poll(states.data(), states.size(), timeout_ms);
      if (source.revents == POLLHUP) return;
      if ((destination.revents & ~POLLOUT) != 0) return close_source();
      if (phase_ == Phase::kFlushing && (is_flushed || ready_count == 0)) {
        ::send(kChannel, &kDetachNotice, 1, MSG_DONTWAIT);
        phase_ = Phase::kDetached;
      }
      if (source.revents != 0) read_source();
      if (destination.revents != 0 && !write_lines()) return close_source();
      if (channel.revents != 0) handle_request();
    }
  }

 private:
  enum class Phase : std::uint8_t { kServing, kFlushing, kDetached };

  // The destination has no reader, so the writers get SIGPIPE as they would have.
  void close_source() {
    ::close(kSource);
    while (phase_ == Phase::kServing) handle_request();
  }

  // Reads all that the pipe has, and so up to the end of a write.
  void read_source() {
    int byte_count = 0;
    ::ioctl(kSource, FIONREAD, &byte_count);
    buffer_.erase(0, std::exchange(sent_count_, 0));
    const std::size_t offset = buffer_.size();
    buffer_.resize_and_overwrite(offset + byte_count, [&](char* data, std::size_t /*size*/) {
      return offset + std::max<ssize_t>(::read(kSource, data + offset, byte_count), 0);
    });
    tail_.append(buffer_, buffer_.size() - std::min(buffer_.size() - offset, max_tail_bytes_));
    tail_.erase(0, tail_.size() - std::min(tail_.size(), max_tail_bytes_));
  }

  // Returns false if the destination has no reader. A write of up to PIPE_BUF bytes is atomic, so
  // the lines of ranks that share a pipe stay whole.
  bool write_lines() {
    const std::string_view text = std::string_view(buffer_).substr(sent_count_);
    std::string_view chunk = text.substr(0, PIPE_BUF);
    if (chunk.size() < text.size() && chunk.contains('\n'))
      chunk = chunk.substr(0, chunk.rfind('\n') + 1);
    if (::write(kDestination, chunk.data(), chunk.size()) < 0) return errno == EAGAIN;
    sent_count_ += chunk.size();
    return true;
  }

  void handle_request() {
    char request_id = 0;
    if (::read(kChannel, &request_id, 1) != 1) {
      phase_ = Phase::kFlushing;
      return read_source();
    }
    if (buffer_.size() - sent_count_ < kMaxBufferedBytes) {
      read_source();
    } else {
      tail_.clear();  // it is not the end of the output
    }
    const std::string response = request_id + std::exchange(tail_, {});
    ::send(kChannel, response.data(), response.size(), MSG_DONTWAIT);
  }

  std::size_t max_tail_bytes_;
  int stall_timeout_ms_;
  Phase phase_ = Phase::kServing;
  std::string buffer_;
  std::size_t sent_count_ = 0;  // of `buffer_`
  std::string tail_;
};

}  // namespace

PipeRelay::PipeRelay(bool includes_stdout, std::size_t max_tail_bytes)
    : max_tail_bytes_(max_tail_bytes), original_stderr_(duplicate_descriptor(STDERR_FILENO)) {
  std::array<int, 2> fds{};
  if (::pipe2(fds.data(), O_CLOEXEC) != 0) return;
  auto [read_end, write_end] = adopt_pair(fds);
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds.data()) != 0) return;
  auto [own_end, relay_end] = adopt_pair(fds);
  if (includes_stdout) original_stdout_ = duplicate_descriptor(STDOUT_FILENO);
  if (!read_end || !write_end || !own_end || !relay_end || !original_stderr_ ||
      (includes_stdout && !original_stdout_)) {
    return;
  }
  // The relay would end with a PID namespace's first process.
  const int stall_timeout_ms = ::getpid() == 1 ? -1 : kStallTimeoutMs;
  const ScopedSignalBlock signal_block;
  pid_ = ::fork();
  if (pid_ < 0) return;
  if (pid_ == 0) {
    ::setsid();
    ::prctl(PR_SET_NAME, "stderr-relay");
    ::dup2(read_end.get(), kSource);
    ::dup2(relay_end.get(), kChannel);
    write_end.reset();  // close_range needs Linux 5.9
    own_end.reset();
    ::syscall(SYS_close_range, kDestination + 1, ~0U, 0);  // a launcher waits for EOF on its own
    RelayProcess(max_tail_bytes, stall_timeout_ms).relay_until_closed();
    ::_exit(0);
  }
  channel_ = std::move(own_end);
  ::fcntl(write_end.get(), F_SETFL, ::fcntl(STDERR_FILENO, F_GETFL) & O_NONBLOCK);
  ::dup2(write_end.get(), STDERR_FILENO);
  if (includes_stdout) ::dup2(write_end.get(), STDOUT_FILENO);
}

PipeRelay::~PipeRelay() {
  if (!channel_) return;
  ::dup2(original_stderr_.get(), STDERR_FILENO);
  if (original_stdout_) ::dup2(original_stdout_.get(), STDOUT_FILENO);
  ::shutdown(channel_.get(), SHUT_WR);
  for (char id = 0; TEMP_FAILURE_RETRY(::read(channel_.get(), &id, 1)) == 1;) {
    if (id == kDetachNotice) return;
  }
  ::waitpid(pid_, nullptr, 0);  // a container's first process may reap no orphan
}

std::string PipeRelay::take_tail() {
  request_id_ = char(request_id_ % CHAR_MAX + 1);
  if (::send(channel_.get(), &request_id_, 1, MSG_NOSIGNAL | MSG_DONTWAIT) != 1) return "";
  std::string response(1 + max_tail_bytes_, '\0');
  for (pollfd state{channel_.get(), POLLIN, 0}; ::poll(&state, 1, kTailTimeoutMs) > 0;) {
    const ssize_t size = ::read(channel_.get(), response.data(), response.size());
    if (size <= 0) break;
    if (response.front() == request_id_) return response.substr(1, size - 1);
  }
  return "";
}

}  // namespace rollcall::run
