#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "membership/client/core/session.h"

namespace rollcall::client {

// A second connection to a session's agent. The calling thread reads
// it, so a response wakes one thread instead of two. Thread-safe.
class DirectConnection {
 public:
  explicit DirectConnection(const std::string& path) : path_(path) {}

  // Connects ahead of a request, which would otherwise do so. A failure is left to that request.
  void try_connect();

  // As Session::execute_request(), for a request that may be repeated. Returns nothing if another
  // thread uses the connection, or if the agent is gone: the session then has to take the request.
  std::optional<local::Response> try_request(const local::Request& request, Instant deadline,
                                             const Session::ResultHandler& handler);

 private:
  Session::Result exchange_messages(const local::Request& request, Instant deadline,
                                    const Session::ResultHandler& handler);

  const std::string& path_;
  std::mutex mutex_;
  std::optional<Connection> connection_;
};

}  // namespace rollcall::client
