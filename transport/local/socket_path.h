#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

namespace rollcall::local {

// Default socket paths: /tmp/rollcall-UID/, in a file named after the job or else the cluster.
// XDG_RUNTIME_DIR and TMPDIR are ignored, because they differ between an agent and its clients.
// `job` is the scheduler's id of the caller's job, and empty outside a job.

struct SocketDirectories {
  std::string shared = "/tmp";           // parent of the per-user directories
  std::string system = "/run/rollcall";  // contains the sockets of system services
};

// For the agent. Creates the directory; throws std::system_error on failure.
std::string prepare_default_socket(std::string_view job, std::string_view cluster,
                                   const SocketDirectories& directories = {});

struct SocketSearchResult {
  std::string path;                     // the socket to connect to, or else the expected path
  std::vector<std::string> candidates;  // non-empty if several agents run and the user must choose
};

// For a client. In a job, returns only that job's socket. Otherwise, the user's only live agent,
// or else the only one in /run/rollcall/. Call again before each connection attempt.
SocketSearchResult find_default_socket(std::string_view job,
                                       const SocketDirectories& directories = {});

// Whether any user could have created the socket at `path`: a component is in a world-writable
// directory, and is neither owned by root nor the default directory of `agent_uid`.
bool is_hijackable(const std::string& path, uid_t agent_uid);

// In a user namespace, the system's files belong to a user other than 0.
bool is_root(uid_t owner);

}  // namespace rollcall::local
