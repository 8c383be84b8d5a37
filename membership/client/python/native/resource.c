#include "membership/client/python/native/resource.h"

#include <rollcall/rollcall.h>
#include <stdlib.h>

static const char kResourceCapsule[] = "resource";
constexpr unsigned kClosed = 1;
constexpr unsigned kOneUser = 2;

// Releases the GIL, because a close may wait for the agent or for the library's thread.
static void destroy_object(ResourceKind kind, void* pointer) {
  PyThreadState* thread_state = PyEval_SaveThread();
  switch (kind) {
    case kClient: rollcall_close(pointer); break;
    case kWatch: rollcall_watch_close(pointer); break;
    case kLock: rollcall_lock_release(pointer); break;
  }
  PyEval_RestoreThread(thread_state);
}

static void free_resource(PyObject* capsule) {
  Resource* resource = get_resource(capsule);
  close_resource(resource);
  free(resource);
}

PyObject* adopt_resource(ResourceKind kind, void* pointer) {
  Resource* resource = malloc(sizeof *resource);
  PyObject* capsule = resource == nullptr
                          ? PyErr_NoMemory()
                          : PyCapsule_New(resource, kResourceCapsule, free_resource);
  if (capsule == nullptr) {
    free(resource);
    destroy_object(kind, pointer);
    return nullptr;
  }
  *resource = (Resource){.kind = kind, .pointer = pointer};
  return capsule;
}

Resource* get_resource(PyObject* capsule) {
  return PyCapsule_GetPointer(capsule, kResourceCapsule);
}

bool acquire_resource(Resource* resource) {
  for (unsigned state = resource->state; (state & kClosed) == 0;) {
    if (atomic_compare_exchange_weak(&resource->state, &state, state + kOneUser)) return true;
  }
  return false;
}

void release_resource(Resource* resource) {
  if (atomic_fetch_sub(&resource->state, kOneUser) == kOneUser + kClosed) {
    destroy_object(resource->kind, resource->pointer);
  }
}

void close_resource(Resource* resource) {
  if (atomic_fetch_or(&resource->state, kClosed) == 0) {
    destroy_object(resource->kind, resource->pointer);
  }
}

bool is_resource_closed(const Resource* resource) { return (resource->state & kClosed) != 0; }
