#include "transport/os/memory_mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "transport/os/descriptor.h"

namespace rollcall::table {
namespace {

constexpr int kAnonymousFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

std::system_error make_mapping_error() {
  return {errno, std::generic_category(), "cannot create shared memory"};
}

}  // namespace

MemoryMapping::MemoryMapping(std::size_t bytes) : bytes_(bytes) {
  if (!replace_mapping(PROT_READ, kAnonymousFlags, -1)) throw make_mapping_error();
}

MemoryMapping::~MemoryMapping() { ::munmap(address_, bytes_); }

// Maps at a new address and then remaps, because a failed MAP_FIXED may leave a hole. UCX, which
// MPI libraries load, replaces libc's mremap with one that loses the new address.
bool MemoryMapping::replace_mapping(int protection, int flags, int descriptor) noexcept {
  void* mapped = ::mmap(nullptr, bytes_, protection, flags, descriptor, 0);
  if (mapped == MAP_FAILED) return false;
  ::madvise(mapped, bytes_, MADV_DONTDUMP);  // a core dump would allocate the sparse pages
  if (address_ == nullptr) {
    address_ = mapped;
  } else if (::syscall(SYS_mremap, mapped, bytes_, bytes_, MREMAP_MAYMOVE | MREMAP_FIXED,
                       address_) == -1) {
    ::munmap(mapped, bytes_);
    return false;
  }
  return true;
}

int MemoryMapping::create_memfd(const char* name) {
  Descriptor file(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ::ftruncate(file.get(), off_t(bytes_)) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
      !attach_memfd(file.get(), true)) {
    throw make_mapping_error();
  }
  return file.release();
}

bool MemoryMapping::attach_memfd(int descriptor, bool writable) noexcept {
  const int seals = ::fcntl(descriptor, F_GET_SEALS);
  struct stat status{};
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && ::fstat(descriptor, &status) == 0 &&
         status.st_size == off_t(bytes_) &&
         replace_mapping(writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, descriptor);
}

void MemoryMapping::detach_memfd() noexcept { replace_mapping(PROT_READ, kAnonymousFlags, -1); }

}  // namespace rollcall::table
