#include "transport/ip/resolver.h"

#include <fcntl.h>
#include <netdb.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <mutex>
#include <system_error>
#include <utility>

#include "transport/ip/socket.h"
#include "transport/os/detached_thread.h"
#include "transport/os/setup_error.h"

namespace rollcall::transport {
using RequestId = std::uint64_t;

// Shared by the event loop and the worker threads; freed by its last owner.
struct Resolver::SharedState {
  struct Request {
    RequestId request_id;
    std::string host;
    std::uint16_t port;
  };

  void post_result(RequestId request_id, Resolution resolution) {
    results.emplace_back(request_id, std::move(resolution));
    if (results.size() == 1) ::eventfd_write(event_fd.get(), 1);
  }

  void run_worker() {
    std::unique_lock lock(mutex);
    while (!requests.empty()) {
      const Request request = std::move(requests.front());
      requests.pop_front();
      lock.unlock();
      Resolution resolution = resolve_blocking(request.host, request.port);
      lock.lock();
      post_result(request.request_id, std::move(resolution));
    }
    --thread_count;
  }

  // The watcher closes its copy while a worker may still write to this one.
  Descriptor duplicate_event_fd() const {
    if (Descriptor copy{::fcntl(event_fd.get(), F_DUPFD_CLOEXEC, 0)}) return copy;
    throw SetupError("create an eventfd for name lookups", errno);
  }

  const Descriptor event_fd{::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
  std::mutex mutex;
  std::deque<Request> requests;
  std::vector<std::pair<RequestId, Resolution>> results;
  std::size_t thread_count = 0;
};

Resolution resolve_blocking(const std::string& host, std::uint16_t port) {
  if (const std::optional<Address> numeric = Address::parse_ip(host, port)) return {{*numeric}};

  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* list_head = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &list_head); error != 0) {
    return {.error = error == EAI_SYSTEM ? std::generic_category().message(errno)
                                         : ::gai_strerror(error)};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list_head, ::freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* entry = list_head; entry != nullptr; entry = entry->ai_next) {
    const Address address{.ip = to_address(entry->ai_addr).ip, .port = port};
    if (!std::ranges::contains(addresses, address)) addresses.push_back(address);
  }
  return {addresses};
}

Resolver::Resolver(EventLoop& loop)
    : state_(std::make_shared<SharedState>()),
      watcher_(loop, state_->duplicate_event_fd(), [this] { deliver_results(); }) {}

Resolver::~Resolver() {
  const std::scoped_lock lock(state_->mutex);
  state_->requests.clear();
}

void Resolver::resolve_async(std::string host, std::uint16_t port,
                             std::function<void(Resolution)> on_result) {
  const RequestId request_id = ++last_request_id_;
  callbacks_.emplace(request_id, std::move(on_result));
  const std::scoped_lock lock(state_->mutex);
  if (const std::optional<Address> numeric = Address::parse_ip(host, port)) {
    return state_->post_result(request_id, {{*numeric}});
  }
  if (state_->thread_count < kMaxThreads &&
      start_detached_thread([state = state_] { state->run_worker(); }))
    ++state_->thread_count;
  if (state_->thread_count == 0) {
    state_->post_result(request_id, {.error = "no thread could be started for the lookup"});
  } else if (state_->requests.size() >= kMaxPendingRequests) {
    state_->post_result(request_id, {.error = "too many name lookups are pending"});
  } else {
    state_->requests.push_back({request_id, std::move(host), port});
  }
}

void Resolver::deliver_results() {
  std::unique_lock lock(state_->mutex);
  eventfd_t event_count = 0;
  ::eventfd_read(watcher_.get_descriptor(), &event_count);
  auto results = std::exchange(state_->results, {});
  lock.unlock();
  for (auto& [request_id, resolution] : results) {
    callbacks_.extract(request_id).mapped()(std::move(resolution));
  }
}

}  // namespace rollcall::transport
