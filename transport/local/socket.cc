#include "transport/local/socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace rollcall::transport {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxPassedDescriptors * sizeof(int))> bytes{};
};

// Returns a new socket on which `bind_or_connect` has succeeded for `path`.
Descriptor open_unix_socket(std::string path,
                            int (*bind_or_connect)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  Descriptor directory;
  const std::size_t slash = path.rfind('/');
  if (path.size() >= sizeof address.sun_path && slash != std::string::npos) {
    directory.reset(::open(path.substr(0, slash + 1).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!directory) return {};
    path = "/proc/self/fd/" + std::to_string(directory.get()) + path.substr(slash);
  }
  // An empty path would select the abstract namespace, which has no permissions.
  if (path.empty() || path.size() >= sizeof address.sun_path) {
    errno = path.empty() ? ENOENT : ENAMETOOLONG;
    return {};
  }
  path.copy(address.sun_path, path.size());

  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  // bind() creates the file with the socket's mode, so other users never have access to it.
  if (!socket || ::fchmod(socket.get(), S_IRUSR | S_IWUSR) != 0 ||
      bind_or_connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) !=
          0) {
    return {};
  }
  return socket;
}

}  // namespace

Descriptor connect_local(const std::string& path) { return open_unix_socket(path, ::connect); }

Descriptor bind_local(const std::string& path) { return open_unix_socket(path, ::bind); }

Credentials get_peer_credentials(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return {};
  return {.pid = peer.pid, .uid = peer.uid, .gid = peer.gid};
}

ssize_t send_local(int socket, ByteView bytes, std::span<const int> descriptors) {
  if (descriptors.empty()) return ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (descriptors.size() > kMaxPassedDescriptors) {
    errno = EINVAL;
    return -1;
  }
  iovec data{const_cast<std::uint8_t*>(bytes.data()), bytes.size()};
  ControlBuffer control;
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = &control,
                 .msg_controllen = CMSG_SPACE(descriptors.size_bytes())};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
  std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  return ::sendmsg(socket, &message, MSG_NOSIGNAL);
}

ssize_t receive_local(int socket, std::span<std::uint8_t> buffer,
                      std::vector<Descriptor>& descriptors) {
  iovec data{buffer.data(), buffer.size()};
  ControlBuffer control;
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  const ssize_t count = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  if (count < 0) return count;
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t offset = 0; CMSG_LEN(offset) < header->cmsg_len; offset += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + offset, sizeof fd);
      descriptors.emplace_back(fd);
    }
  }
  return count;
}

}  // namespace rollcall::transport
