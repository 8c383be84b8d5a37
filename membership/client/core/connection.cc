#include "membership/client/core/connection.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "membership/client/core/interrupt.h"
#include "membership/host/job.h"
#include "transport/local/socket.h"
#include "transport/local/socket_path.h"

namespace rollcall::client {
namespace {

// Small enough for any thread's stack.
constexpr std::size_t kReadBytes = std::size_t{32} << 10;

std::string resolve_socket_path(const std::string& socket) {
  if (!socket.empty()) return socket;
  const char* variable = std::getenv("ROLLCALL_SOCKET");  // NOLINT(concurrency-mt-unsafe)
  if (variable != nullptr && *variable != '\0') return variable;

  local::SocketSearchResult search = local::find_default_socket(job::get_current_job_id());
  if (search.candidates.empty()) return std::move(search.path);
  std::string text = "several agents run here; choose one with --socket or ROLLCALL_SOCKET:";
  for (const std::string& candidate : search.candidates) text.append(" ").append(candidate);
  throw Error(Error::Kind::kNoAgent, text);
}

// Another user's agent is trusted only if that user shared the socket with this user's group, at a
// path that no third user could have bound first.
bool is_untrusted_server(const Descriptor& connected, const std::string& path) {
  const uid_t server_uid = transport::get_peer_credentials(connected.get()).uid;
  if (server_uid == ::geteuid() || server_uid == 0) return false;
  struct stat file{};
  if (::stat(path.c_str(), &file) != 0) return true;
  const bool shared =
      ::geteuid() == 0 || file.st_gid == ::getegid() || ::group_member(file.st_gid) != 0;
  return !shared || (file.st_mode & S_IWOTH) != 0 || local::is_hijackable(path, server_uid);
}

}  // namespace

Instant make_deadline(Duration timeout) {
  const Instant now = Instant::clock::now();
  return timeout >= kNever - now ? kNever : now + timeout;
}

bool wait_for_descriptor(int descriptor, short events, Instant deadline) {
  pollfd poll_fd{.fd = descriptor, .events = events};
  while (true) {
    const Duration remaining = std::max(deadline - Instant::clock::now(), Duration::zero());
    const timespec poll_timeout{.tv_sec = remaining.count() / std::nano::den,
                                .tv_nsec = remaining.count() % std::nano::den};
    const int ready = ::ppoll(&poll_fd, 1, deadline == kNever ? nullptr : &poll_timeout, nullptr);
    if (ready >= 0 || errno != EINTR) return ready != 0;
  }
}

bool wait_for_descriptor(const CheckedDescriptor& descriptor, short events, Instant deadline) {
  while (true) {
    const Instant end =
        std::min({deadline, make_deadline(kCheckInterval), get_interrupt_check_time()});
    const int number = descriptor.get();
    if (number < 0 || wait_for_descriptor(number, events, end)) return true;
    if (end == deadline) return false;
    throw_if_interrupted();
  }
}

std::expected<Connection, Error> Connection::try_connect(const std::string& socket) {
  std::string path = resolve_socket_path(socket);
  Descriptor connected = transport::connect_local(path);
  if (connected && is_untrusted_server(connected, path)) {
    throw Error(Error::Kind::kNoAgent,
                "another user listens at " + path + ", so nothing was sent; act as that user, or " +
                    "have them share it with --socket-group, at a path that others cannot take");
  }
  if (connected) return Connection(std::move(path), std::move(connected));

  const int cause = errno;
  const auto make_error = [&](const char* prefix, const std::string& suffix) {
    return Error(Error::Kind::kNoAgent, prefix + path + suffix);
  };
  if (cause == ENOENT || cause == ECONNREFUSED) {
    return std::unexpected(make_error(
        "no agent at ",
        "; start one with 'rollcall agent', or name its socket with --socket or ROLLCALL_SOCKET"));
  }
  if (cause == EAGAIN) {
    return std::unexpected(
        make_error("the agent at ", " accepts no connections; check whether it is stopped"));
  }
  throw make_error("cannot reach an agent at ",
                   ": " + std::generic_category().message(cause) +
                       (cause == EACCES ? "; only its owner and the group that it names may use it"
                                        : "; check --socket or ROLLCALL_SOCKET"));
}

Connection Connection::connect_to_agent(const std::string& socket, Instant deadline) {
  while (true) {
    auto connection = try_connect(socket);
    if (connection) return std::move(*connection);
    if (Instant::clock::now() >= deadline) throw Error(connection.error());
    sleep_interruptibly(std::min(deadline, make_deadline(kRetryInterval)));
  }
}

void Connection::shut_down() const { ::shutdown(socket_.get(), SHUT_RDWR); }

// Not interruptible, as that would leave a partial frame.
void Connection::send_request(const local::Request& request, std::span<const int> descriptors,
                              local::RequestId id) const {
  const Bytes message = local::encode_request(request, id);
  if (message.size() > local::kMaxRequestBytes) {
    throw Error({local::ErrorCode::kTooLarge, "the request exceeds the limit of " +
                                                  std::to_string(local::kMaxRequestBytes) +
                                                  " bytes; send less"});
  }
  Bytes frame;
  transport::append_frame(frame, message);
  for (ByteView rest = frame; !rest.empty();) {
    const ssize_t sent = transport::send_local(socket_.get(), rest, descriptors);
    if (sent > 0) {
      rest = rest.subspan(std::size_t(sent));
      descriptors = {};
    } else if (errno != EAGAIN && errno != EINTR) {
      return shut_down();  // the next receive gets the agent's refusal, or else the end of file
    } else if (!wait_for_descriptor(socket_.get(), POLLOUT, make_deadline(kResponseTimeout))) {
      shut_down();
      throw make_timeout_error();
    }
  }
}

std::optional<Connection::Message> Connection::receive_message(std::optional<Instant> deadline) {
  std::array<std::uint8_t, kReadBytes> bytes;  // NOLINT(*-member-init): the kernel fills it
  while (true) {
    while (const std::optional<ByteView> frame = frames_.read_message()) {
      if (std::optional<Message> message = local::decode_response(*frame)) return message;
    }
    if (frames_.has_error()) throw make_protocol_error();
    if (!deadline || (deadline != kNoWait && !wait_for_events(POLLIN, *deadline))) return {};
    const ssize_t count = transport::receive_local(socket_.get(), bytes, received_descriptors_);
    if (count > 0) {
      frames_.append_bytes(ByteView(bytes).first(std::size_t(count)));
    } else if (count < 0 && errno == EBADF) {
      throw Error(Error::Kind::kAgentLost,
                  "the program closed the library's socket; retry the call");
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
      throw Error(Error::Kind::kAgentLost,
                  "the agent at " + path_ + " closed the connection; its log says why");
    } else if (deadline == kNoWait) {
      return std::nullopt;
    }
  }
}

std::optional<local::Response> Connection::receive_response(std::optional<Instant> deadline) {
  std::optional<Message> message = receive_message(deadline);
  if (!message) return std::nullopt;
  if (const auto* refused = std::get_if<local::Refused>(&message->body)) throw Error(*refused);
  return std::move(message->body);
}

local::Response Connection::await_response(Duration timeout) {
  std::optional<local::Response> response = receive_response(make_deadline(timeout));
  if (!response) throw make_timeout_error();
  return std::move(*response);
}

local::Synced Connection::fetch_view(const std::function<void(local::Member&)>& visitor,
                                     bool include_workers) {
  send_request(local::Subscribe{.follow = false, .workers = include_workers});
  while (true) {
    local::Response response = await_response(kResponseTimeout);
    if (auto* synced = std::get_if<local::Synced>(&response)) return std::move(*synced);
    auto* chunk = std::get_if<local::ViewChunk>(&response);
    if (chunk == nullptr) throw make_protocol_error();
    for (local::Member& member : chunk->members) visitor(member);
  }
}

Error Connection::make_timeout_error() const { return make_stall_error(path_); }

Error Connection::make_protocol_error() const {
  return Error({local::ErrorCode::kMalformed,
                "the server at " + path_ + " is not a rollcall agent; check the socket path"});
}

}  // namespace rollcall::client
