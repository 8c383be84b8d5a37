#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "codec/base/address.h"
#include "transport/os/event_loop.h"

namespace rollcall::agent {

// Serves GET /metrics on the loop, one request per connection, without blocking.
class MetricsServer {
 public:
  static constexpr std::size_t kMaxScrapers = 16;  // the oldest is evicted
  static constexpr Duration kRequestTimeout = std::chrono::seconds(10);

  // Throws transport::SetupError.
  MetricsServer(transport::EventLoop& loop, const Address& address,
                std::function<std::string()> render);
  ~MetricsServer();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rollcall::agent
