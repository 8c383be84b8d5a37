// The functions that rollcall and its libraries use, and that glibc 2.17 lacks. For 64-bit
// architectures on which glibc's struct stat is the kernel's, such as x86-64 and aarch64.

#define _GNU_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define PRIVATE __attribute__((visibility("hidden")))

// Never set, so the C++ runtime always counts references atomically.
PRIVATE char __libc_single_threaded;

PRIVATE int fstat(int fd, struct stat* buf) { return (int)syscall(SYS_fstat, fd, buf); }

PRIVATE int fstat64(int fd, struct stat64* buf) { return (int)syscall(SYS_fstat, fd, buf); }

PRIVATE int fstatat(int fd, const char* file, struct stat* buf, int flag) {
  return (int)syscall(SYS_newfstatat, fd, file, buf, flag);
}

PRIVATE int stat(const char* file, struct stat* buf) { return fstatat(AT_FDCWD, file, buf, 0); }

PRIVATE int lstat(const char* file, struct stat* buf) {
  return fstatat(AT_FDCWD, file, buf, AT_SYMLINK_NOFOLLOW);
}

PRIVATE int memfd_create(const char* name, unsigned flags) {
  return (int)syscall(SYS_memfd_create, name, flags);
}

PRIVATE ssize_t getrandom(void* buffer, size_t length, unsigned flags) {
  return syscall(SYS_getrandom, buffer, length, flags);
}

// The kernel never returns a short read for `length` <= 256, which is getentropy's limit.
PRIVATE int getentropy(void* buffer, size_t length) {
  return TEMP_FAILURE_RETRY(getrandom(buffer, length, 0)) == (ssize_t)length ? 0 : -1;
}

PRIVATE uint32_t arc4random(void) {
  uint32_t number = 0;
  if (getentropy(&number, sizeof number) != 0) abort();
  return number;
}

PRIVATE void __explicit_bzero_chk(void* dest, size_t len, size_t destlen) {
  if (len > destlen) abort();
  memset(dest, 0, len);
  __asm__ volatile("" : : "r"(dest) : "memory");  // keeps the stores
}

// libstdc++ refers to these for _Float128, which rollcall neither formats nor parses.
PRIVATE void abort_on_float128(void) { abort(); }
__asm__(
    ".globl strfromf128, strtof128; .hidden strfromf128, strtof128;"
    ".set strfromf128, abort_on_float128; .set strtof128, abort_on_float128");

// Uses glibc's function if it exists. The fallback waits on CLOCK_REALTIME, which may be stepped.
PRIVATE int pthread_cond_clockwait(pthread_cond_t* cond, pthread_mutex_t* mutex, clockid_t clock_id,
                                   const struct timespec* abstime) {
  __typeof__(&pthread_cond_clockwait) native = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
  if (native != NULL) return native(cond, mutex, clock_id, abstime);

  const long second_ns = 1000000000;
  struct timespec now;
  struct timespec wall;
  clock_gettime(clock_id, &now);
  clock_gettime(CLOCK_REALTIME, &wall);
  const long ns = wall.tv_nsec + abstime->tv_nsec - now.tv_nsec + second_ns;
  wall.tv_sec += abstime->tv_sec - now.tv_sec - 1 + ns / second_ns;
  wall.tv_nsec = ns % second_ns;
  return pthread_cond_timedwait(cond, mutex, &wall);
}

static int find_unwind_table(struct dl_phdr_info* object, size_t size, void* data) {
  (void)size;
  struct dl_find_object* result = data;
  int contains_address = 0;
  result->dlfo_eh_frame = NULL;
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr)* segment = &object->dlpi_phdr[i];
    const uintptr_t start = object->dlpi_addr + segment->p_vaddr;
    if (segment->p_type == PT_GNU_EH_FRAME) result->dlfo_eh_frame = (void*)start;
    if (segment->p_type == PT_LOAD) {
      contains_address |= (uintptr_t)result->dlfo_map_start - start < segment->p_memsz;
    }
  }
  return contains_address;
}

// Fills in only what the unwinder reads.
PRIVATE int _dl_find_object(void* address, struct dl_find_object* result) {
  result->dlfo_map_start = address;
  return dl_iterate_phdr(find_unwind_table, result) != 0 ? 0 : -1;
}
