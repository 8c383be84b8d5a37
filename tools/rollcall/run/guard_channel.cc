#include "tools/rollcall/run/guard_channel.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <system_error>

namespace rollcall::run {
namespace {

// Precedes GuardMessage::text in each packet.
struct Header {
  std::int64_t kind = 0;
  std::int64_t value = 0;
};

}  // namespace

std::pair<GuardChannel, GuardChannel> GuardChannel::create_pair() {
  std::array<int, 2> fds{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot create a socket pair");
  }
  std::pair<GuardChannel, GuardChannel> ends;
  ends.first.socket_.reset(fds[0]);
  ends.second.socket_.reset(fds[1]);
  return ends;
}

void GuardChannel::send_message(const GuardMessage& message) const {
  const Header header{std::int64_t(message.kind), message.value};
  const auto packet =
      std::string(reinterpret_cast<const char*>(&header), sizeof header) + message.text;
  ::send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL);
}

std::optional<GuardMessage> GuardChannel::receive_message() {
  std::array<char, sizeof(Header) + PATH_MAX> packet{};
  ssize_t size = 0;
  do {  // ECONNRESET precedes the queued messages if the peer exited with unread ones
    size = ::recv(socket_.get(), packet.data(), packet.size(), 0);
  } while (size < 0 && errno == ECONNRESET);
  if (size <= 0) {
    is_closed_ = size == 0 || errno != EAGAIN;
    return std::nullopt;
  }
  Header header;
  std::memcpy(&header, packet.data(), sizeof header);
  return GuardMessage{GuardMessage::Kind(header.kind), header.value,
                      std::string(packet.data() + sizeof header, packet.data() + size)};
}

}  // namespace rollcall::run
