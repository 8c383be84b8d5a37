#pragma once

#include <functional>
#include <map>
#include <string>

#include "transport/os/event_loop.h"

namespace rollcall::transport {
// Throws SetupError, which names `purpose`.
Descriptor create_epoll_set(const std::string& purpose);
}  // namespace rollcall::transport

namespace rollcall::agent {

// Invokes a callback when a descriptor is readable. Does not own the descriptors.
class DescriptorSet {
 public:
  // Throws transport::SetupError.
  explicit DescriptorSet(transport::EventLoop& loop);

  // Returns false, with errno set, on failure. Both methods may be called from a callback.
  bool add_descriptor(int descriptor, std::function<void()> on_readable);
  void remove_descriptor(int descriptor);

 private:
  void dispatch_events();

  std::map<int, std::function<void()>> callbacks_;
  transport::EventLoop& loop_;
  transport::DescriptorWatcher epoll_;
  // Duplicates of the descriptors for which no epoll watch was free.
  std::map<int, transport::DescriptorWatcher> overflow_watchers_;
};

}  // namespace rollcall::agent
