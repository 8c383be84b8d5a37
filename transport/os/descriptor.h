#pragma once

#include <unistd.h>

#include <cerrno>
#include <utility>

namespace rollcall {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  // A negative `fd`, as returned by a failed system call, gives an empty Descriptor.
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Descriptor() { reset(); }

  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1) {
    if (fd_ >= 0) {
      const int saved_errno = errno;  // close() must not overwrite the caller's errno
      ::close(fd_);
      errno = saved_errno;
    }
    fd_ = fd;
  }

 private:
  int fd_ = -1;
};

}  // namespace rollcall
