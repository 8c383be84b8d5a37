#define _DEFAULT_SOURCE
#include "membership/client/python/native/call.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "membership/client/python/native/records.h"

static PyObject* get_error_type(rollcall_error code) {
  return PyTuple_GetItem(type_tables.errors, code);
}

PyObject* raise_error(rollcall_error code, const char* message) {
  PyObject* type = get_error_type(code);
  return type == nullptr ? nullptr : PyErr_Format(type, "%s", message);
}

static void raise_closed_error(const Resource* resource) {
  static const char* const kMessages[] = {[kClient] = "the client is closed; open another",
                                          [kWatch] = "the watch is closed; open another",
                                          [kLock] = "the lock is released; acquire it again"};
  raise_error(ROLLCALL_E_INTERRUPTED, kMessages[resource->kind]);
}

bool check_error(rollcall_error code) {
  // end_wait() has set the exception of an interrupt.
  if (code != ROLLCALL_OK && code != ROLLCALL_E_INTERRUPTED) {
    raise_error(code, rollcall_last_error());
  }
  return code == ROLLCALL_OK;
}

const char* encode_text(Call* call, PyObject* text) {
  PyObject* bytes = PyUnicode_AsEncodedString(text, "utf-8", "surrogateescape");
  if (bytes == nullptr) {
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) return nullptr;
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "%.80R is not a str; convert it first", text);
    return nullptr;
  }
  if (call->encoded_texts == nullptr) call->encoded_texts = PyList_New(0);
  char* data = nullptr;
  ssize_t size = 0;
  const bool is_stored = call->encoded_texts != nullptr &&
                         PyList_Append(call->encoded_texts, bytes) == 0 &&
                         PyBytes_AsStringAndSize(bytes, &data, &size) == 0;
  Py_DecRef(bytes);
  if (!is_stored) return nullptr;
  if (strlen(data) == (size_t)size) return data;
  PyErr_Format(get_error_type(ROLLCALL_E_INVALID),
               "%.80R contains a NUL character; encode binary data first", text);
  return nullptr;
}

// Stores the value's 64 bits in `argument`.
static bool parse_integer(PyObject* object, long long minimum, unsigned long long maximum,
                          Argument* argument) {
  PyObject* integer = PyNumber_Index(object);
  if (integer == nullptr) return false;
  bool is_in_range = true;
  if (maximum == UINT64_MAX) {
    argument->uint64 = PyLong_AsUnsignedLongLong(integer);
  } else {
    argument->int64 = PyLong_AsLongLong(integer);
    is_in_range = argument->int64 >= minimum && argument->int64 <= (long long)maximum;
  }
  Py_DecRef(integer);
  if (is_in_range && (argument->int64 != -1 || PyErr_Occurred() == nullptr)) return true;
  PyErr_Clear();
  PyErr_Format(get_error_type(ROLLCALL_E_INVALID),
               "%.80R is out of range; give an integer from %lld to %llu", object, minimum,
               maximum);
  return false;
}

static bool parse_resource(Call* call, PyObject* object, Argument* argument) {
  Resource* resource = get_resource(object);
  if (resource == nullptr) return false;
  if (!acquire_resource(resource)) {
    raise_closed_error(resource);
    return false;
  }
  call->resource = resource;
  argument->resource = resource->pointer;
  return true;
}

static bool parse_argument(Call* call, char type, PyObject* object, Argument* argument) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "`int32` is the low half of `int64`");
  switch (type) {
    case 'r': return parse_resource(call, object, argument);
    case 'i': return parse_integer(object, INT32_MIN, INT32_MAX, argument);
    case 'I': return parse_integer(object, 0, UINT32_MAX, argument);
    case 'q': return parse_integer(object, INT64_MIN, INT64_MAX, argument);
    case 'Q': return parse_integer(object, 0, UINT64_MAX, argument);
    case 'z':
      argument->text = nullptr;
      if (object == &_Py_NoneStruct) return true;
      [[fallthrough]];
    case 's': argument->text = encode_text(call, object); return argument->text != nullptr;
    default: argument->object = object; return true;
  }
}

bool begin_call(Call* call, const char* signature, PyObject* const* objects, ssize_t object_count) {
  call->resource = nullptr;
  call->encoded_texts = nullptr;
  call->has_signal_exception = false;
  ssize_t index = 0;
  for (; index < object_count && signature[index] != '\0'; ++index) {
    if (!parse_argument(call, signature[index], objects[index], &call->arguments[index])) {
      return false;
    }
  }
  if (index == object_count && signature[index] == '\0') return true;
  PyErr_Format(PyExc_TypeError, "expected %zu arguments, got %zd", strlen(signature), object_count);
  return false;
}

void end_call(Call* call) {
  Py_DecRef(call->encoded_texts);
  if (call->resource != nullptr) release_resource(call->resource);
}

// Only the main thread runs signal handlers. No other may take the GIL here: at interpreter exit,
// CPython would end it by unwinding through the library's frames.
static int check_interrupt(void* context) {
  Call* call = context;
  if (!call->has_signal_exception && syscall(SYS_gettid) == getpid()) {
    PyEval_RestoreThread(call->thread_state);
    call->has_signal_exception = PyErr_CheckSignals() != 0;
    call->thread_state = PyEval_SaveThread();
  }
  return call->has_signal_exception ||
         (call->resource != nullptr && is_resource_closed(call->resource));
}

void begin_wait(Call* call) {
  call->thread_state = PyEval_SaveThread();
  rollcall_set_interrupt_check(check_interrupt, call);
}

rollcall_error end_wait(Call* call, rollcall_error code) {
  rollcall_set_interrupt_check(nullptr, nullptr);
  PyEval_RestoreThread(call->thread_state);
  if (call->has_signal_exception) return ROLLCALL_E_INTERRUPTED;
  if (code == ROLLCALL_E_INTERRUPTED) raise_closed_error(call->resource);
  return code;
}
