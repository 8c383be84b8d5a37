// A client, a watch or a lock, owned by a Python capsule.
//
// The library forbids the use of an object during or after its close. Any Python thread or signal
// handler may close one at any time, so the calls that use it are counted, and the last destroys
// it.
#pragma once

#include <stdatomic.h>

#include "membership/client/python/native/python_abi.h"

typedef enum { kClient, kWatch, kLock } ResourceKind;

typedef struct {
  ResourceKind kind;
  void* pointer;
  atomic_uint state;       // twice the number of users, plus 1 once it is closed
  atomic_bool has_reader;  // of a watch
} Resource;

// Takes ownership of `pointer`, and returns the capsule.
PyObject* adopt_resource(ResourceKind kind, void* pointer);
// Returns null, with an exception set, if `capsule` is not from adopt_resource().
Resource* get_resource(PyObject* capsule);

// Returns false if it is closed.
bool acquire_resource(Resource* resource);
void release_resource(Resource* resource);
void close_resource(Resource* resource);
bool is_resource_closed(const Resource* resource);
