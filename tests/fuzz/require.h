#pragma once

#include <cstdio>
#include <cstdlib>

// Aborts if `condition` is false, so that libFuzzer saves the input as for a crash.
inline void require_property(bool condition, const char* description) {
  if (condition) return;
  static_cast<void>(std::fprintf(stderr, "property violated: %s\n", description));
  std::abort();
}
