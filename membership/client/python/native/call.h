// One call from Python into the library: its arguments, the GIL, interrupts and errors.
#pragma once

#include <rollcall/rollcall.h>

#include "membership/client/python/native/resource.h"

constexpr int kMaxArgumentCount = 10;

typedef union {
  void* resource;    // 'r': the library's object in an open Resource; only as the first argument
  int32_t int32;     // 'i'
  uint32_t uint32;   // 'I'
  int64_t int64;     // 'q'
  uint64_t uint64;   // 'Q'
  const char* text;  // 's', or 'z', which also takes None
  PyObject* object;  // 'O'
} Argument;

typedef struct {
  Resource* resource;
  PyObject* encoded_texts;  // a list that owns the texts of `arguments`, or null
  PyThreadState* thread_state;
  bool has_signal_exception;
  Argument arguments[kMaxArgumentCount];
} Call;

// A function that returns false or null has set an exception.

// Converts `objects` as `signature` says, with a character for each. Always call end_call() too.
bool begin_call(Call* call, const char* signature, PyObject* const* objects, ssize_t object_count);
void end_call(Call* call);

// The result is valid until end_call().
const char* encode_text(Call* call, PyObject* text);

// Returns null.
PyObject* raise_error(rollcall_error code, const char* message);
bool check_error(rollcall_error code);

void begin_wait(Call* call);
// Returns `code`, or ROLLCALL_E_INTERRUPTED if a signal handler raised.
rollcall_error end_wait(Call* call, rollcall_error code);

// Evaluates `expression`, which is a call of the library, without the GIL. It ends early if a
// signal handler raises, or if the resource is closed.
#define WAIT_FOR(expression) (begin_wait(call), end_wait(call, (expression)))
