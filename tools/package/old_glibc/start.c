// Before 2.34, glibc runs a program's constructors only through a function that the program passes
// to it, and current start files pass NULL. Link with --wrap=__libc_start_main.

#include <stddef.h>

typedef void Constructor(int, char**, char**);

extern Constructor* __init_array_start[] __attribute__((visibility("hidden")));
extern Constructor* __init_array_end[] __attribute__((visibility("hidden")));

int __real___libc_start_main(void* entry, int argc, char** argv, Constructor* construct,
                             void* destruct, void* loader_destruct, void* stack_end);

static void construct_all(int argc, char** argv, char** environment) {
  const ptrdiff_t count = __init_array_end - __init_array_start;
  for (ptrdiff_t i = 0; i < count; ++i) __init_array_start[i](argc, argv, environment);
}

int __wrap___libc_start_main(void* entry, int argc, char** argv, Constructor* construct,
                             void* destruct, void* loader_destruct, void* stack_end) {
  (void)construct;
  return __real___libc_start_main(entry, argc, argv, construct_all, destruct, loader_destruct,
                                  stack_end);
}
