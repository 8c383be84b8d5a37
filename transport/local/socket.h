#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "codec/base/bytes.h"
#include "transport/os/descriptor.h"

namespace rollcall::transport {

// Unix stream socket helpers for the agent and the client library, which must not depend on Asio.
// Failures set errno. No function raises SIGPIPE, and every descriptor is close-on-exec.

inline constexpr std::size_t kMaxPassedDescriptors = 4;

struct Credentials {
  pid_t pid = 0;  // 0 if the peer's PID namespace is not visible from this process
  uid_t uid = static_cast<uid_t>(-1);
  gid_t gid = static_cast<gid_t>(-1);
};

// `path` may be longer than sun_path. The socket is non-blocking; the call fails with EAGAIN if the
// server's backlog is full.
Descriptor connect_local(const std::string& path);
// Binds a socket with file mode 0600. Does not listen, and does not remove an existing file.
Descriptor bind_local(const std::string& path);

Credentials get_peer_credentials(int socket);

// Like send(2). `descriptors` are attached to the first byte, if any byte is sent.
ssize_t send_local(int socket, ByteView bytes, std::span<const int> descriptors = {});
// Like recv(2). Appends the received descriptors to `descriptors`.
ssize_t receive_local(int socket, std::span<std::uint8_t> buffer,
                      std::vector<Descriptor>& descriptors);

}  // namespace rollcall::transport
