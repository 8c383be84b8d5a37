#pragma once

#include <cstddef>

namespace rollcall::table {

// A fixed address range whose backing memory can be replaced while other threads read it. The
// constructor and create_memfd() throw std::system_error.
class MemoryMapping {
 public:
  // Initially maps read-only zero pages.
  explicit MemoryMapping(std::size_t bytes);
  ~MemoryMapping();
  MemoryMapping(const MemoryMapping&) = delete;
  MemoryMapping& operator=(const MemoryMapping&) = delete;

  // Maps a new writable memfd, sealed against resizing. Returns its descriptor, which the caller
  // must close.
  [[nodiscard]] int create_memfd(const char* name);
  // Maps another process's memfd. Returns false if its size differs or it is not sealed against
  // shrinking, because an access could then raise SIGBUS.
  [[nodiscard]] bool attach_memfd(int descriptor, bool writable) noexcept;
  // Maps zero pages again.
  void detach_memfd() noexcept;

  template <typename T>
  [[nodiscard]] T& get_object() const {
    return *static_cast<T*>(address_);
  }

 private:
  bool replace_mapping(int protection, int flags, int descriptor) noexcept;

  std::size_t bytes_;
  void* address_ = nullptr;
};

}  // namespace rollcall::table
