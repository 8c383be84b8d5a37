#pragma once

#include <sys/types.h>

#include <chrono>
#include <tuple>
#include <utility>

#include "codec/base/time.h"
#include "transport/os/descriptor.h"

namespace rollcall::client {

// Closing a descriptor does not wake a thread that polls it, so no wait is longer than this.
inline constexpr Duration kCheckInterval = std::chrono::seconds(1);

// Owns a descriptor that the host program may close, as closefrom() does, and reuse for its own.
class CheckedDescriptor {
 public:
  CheckedDescriptor() = default;
  explicit CheckedDescriptor(Descriptor descriptor);
  CheckedDescriptor(CheckedDescriptor&&) = default;
  CheckedDescriptor& operator=(CheckedDescriptor other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(identity_, other.identity_);
    return *this;
  }
  ~CheckedDescriptor() {
    if (get() < 0) descriptor_.release();
  }

  // Returns -1 if the number no longer refers to the same file. Call it before each use.
  [[nodiscard]] int get() const;

 private:
  using Identity = std::tuple<dev_t, ino_t, int>;
  [[nodiscard]] Identity read_identity() const;

  Descriptor descriptor_;
  Identity identity_;
};

}  // namespace rollcall::client
