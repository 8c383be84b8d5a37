#include "membership/client/core/checked_descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>

namespace rollcall::client {

CheckedDescriptor::CheckedDescriptor(Descriptor descriptor) : descriptor_(std::move(descriptor)) {
  // A program that has closed a standard stream may still write to it.
  if (descriptor_ && descriptor_.get() <= STDERR_FILENO) {
    descriptor_.reset(::fcntl(descriptor_.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  }
  // Every epoll, timerfd and eventfd has the same inode, so the signal number serves as a tag. It
  // is zero by default, and the signal is never sent without O_ASYNC.
  static std::atomic<unsigned> tag_count = 0;
  ::fcntl(descriptor_.get(), F_SETSIG, 1 + tag_count++ % (NSIG - 1));
  identity_ = read_identity();
}

CheckedDescriptor::Identity CheckedDescriptor::read_identity() const {
  struct stat status{};
  ::fstat(descriptor_.get(), &status);
  return {status.st_dev, status.st_ino, ::fcntl(descriptor_.get(), F_GETSIG)};
}

int CheckedDescriptor::get() const {
  return descriptor_ && read_identity() == identity_ ? descriptor_.get() : -1;
}

}  // namespace rollcall::client
