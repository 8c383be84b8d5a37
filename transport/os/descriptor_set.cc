#include "transport/os/descriptor_set.h"

#include <fcntl.h>
#include <sys/epoll.h>

#include <utility>

#include "transport/os/setup_error.h"

rollcall::Descriptor rollcall::transport::create_epoll_set(const std::string& purpose) {
  if (Descriptor epoll_set{::epoll_create1(EPOLL_CLOEXEC)}) return epoll_set;
  throw SetupError("create an epoll set for " + purpose, errno, "raise 'ulimit -n'");
}

namespace rollcall::agent {

DescriptorSet::DescriptorSet(transport::EventLoop& loop)
    : loop_(loop),
      epoll_(loop, transport::create_epoll_set("workers"), [this] { dispatch_events(); }) {
  // At start-up, the loop may lack the watches for its own timers and signals too.
  if (!epoll_.is_polled()) return;
  throw transport::SetupError("add an epoll watch", ENOSPC, "raise fs.epoll.max_user_watches");
}

bool DescriptorSet::add_descriptor(int descriptor, std::function<void()> on_readable) {
  epoll_event interest{.events = EPOLLIN, .data = {.fd = descriptor}};
  if (::epoll_ctl(epoll_.get_descriptor(), EPOLL_CTL_ADD, descriptor, &interest) == 0) {
    callbacks_[descriptor] = std::move(on_readable);
    return true;
  }
  Descriptor copy(errno == ENOSPC ? ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1);
  return copy &&
         overflow_watchers_.try_emplace(descriptor, loop_, std::move(copy), on_readable).second;
}

void DescriptorSet::remove_descriptor(int descriptor) {
  overflow_watchers_.erase(descriptor);
  if (callbacks_.erase(descriptor) == 0) return;
  ::epoll_ctl(epoll_.get_descriptor(), EPOLL_CTL_DEL, descriptor, nullptr);
}

// One event per epoll_wait: a callback may close another ready descriptor, and its number may be
// reused.
void DescriptorSet::dispatch_events() {
  constexpr int kMaxEventsPerDispatch = 64;
  epoll_event ready{};
  for (int i = 0;
       i < kMaxEventsPerDispatch && ::epoll_wait(epoll_.get_descriptor(), &ready, 1, 0) == 1; ++i) {
    const auto callback = callbacks_.find(int{ready.data.fd});
    if (callback == callbacks_.end()) continue;
    const std::function<void()> on_readable = callback->second;  // the callback may remove itself
    on_readable();
  }
}

}  // namespace rollcall::agent
