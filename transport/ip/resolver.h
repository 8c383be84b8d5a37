#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "codec/base/address.h"
#include "transport/os/event_loop.h"

namespace rollcall::transport {

struct Resolution {
  std::vector<Address> addresses;  // in getaddrinfo() order, without duplicates
  std::string error;               // set if `addresses` is empty
};

// Calls getaddrinfo(), which may block indefinitely. Do not call on the event loop's thread.
Resolution resolve_blocking(const std::string& host, std::uint16_t port);

// Resolves host names on up to kMaxThreads threads, which exit when idle. A hung lookup blocks
// neither the event loop, the destructor nor process exit.
class Resolver {
 public:
  static constexpr std::size_t kMaxThreads = 8;
  // Beyond this many queued requests, new requests fail with an error.
  static constexpr std::size_t kMaxPendingRequests = 65'536;

  explicit Resolver(EventLoop& loop);
  ~Resolver();

  // `on_result` is called once, on the event loop, unless the resolver is destroyed first. A
  // numeric `host` starts no thread.
  void resolve_async(std::string host, std::uint16_t port,
                     std::function<void(Resolution)> on_result);

 private:
  struct SharedState;

  void deliver_results();

  std::shared_ptr<SharedState> state_;
  std::uint64_t last_request_id_ = 0;
  std::map<std::uint64_t, std::function<void(Resolution)>> callbacks_;
  DescriptorWatcher watcher_;
};

}  // namespace rollcall::transport
