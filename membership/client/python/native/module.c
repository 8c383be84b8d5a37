// The functions of rollcall/_native.py.
//
// The binding is C because CPython before 3.14 ends a daemon thread with pthread_exit(), and the
// system's unwinder cannot pass through C++ frames that use the library's private C++ runtime.
#define _DEFAULT_SOURCE
#include <fcntl.h>
#include <stdlib.h>

#include "membership/client/python/native/call.h"
#include "membership/client/python/native/records.h"

static PyObject* make_status(rollcall_error code) {
  return check_error(code) ? make_none() : nullptr;
}

static PyObject* make_state(rollcall_state state) {
  return get_table_item(type_tables.states, state);
}

static PyObject* make_reason(rollcall_reason reason) {
  return get_table_item(type_tables.reasons, reason);
}

static PyObject* close_capsule(PyObject* capsule) {
  Resource* resource = get_resource(capsule);
  if (resource == nullptr) return nullptr;
  close_resource(resource);
  return make_none();
}

static PyObject* is_capsule_closed(PyObject* capsule) {
  const Resource* resource = get_resource(capsule);
  return resource == nullptr ? nullptr : PyBool_FromLong(is_resource_closed(resource));
}

static PyObject* open_client(Call* call, const char* socket, int timeout_ms) {
  rollcall_client* client = nullptr;
  if (!check_error(WAIT_FOR(rollcall_open(socket, timeout_ms, &client)))) return nullptr;
  return adopt_resource(kClient, client);
}

// `tag_texts` is a tuple in which each key is followed by its value.
static PyObject* register_worker(Call* call, rollcall_client* client, bool is_spare,
                                 rollcall_worker worker, PyObject* tag_texts) {
  const ssize_t text_count = PyTuple_Size(tag_texts);
  if (text_count < 0) return nullptr;
  worker.tag_count = (size_t)text_count / 2;
  rollcall_tag* tags = calloc(worker.tag_count + 1, sizeof *tags);
  if (tags == nullptr) return PyErr_NoMemory();
  worker.tags = tags;
  bool is_valid = true;
  for (ssize_t index = 0; is_valid && index < text_count; ++index) {
    const char* text = encode_text(call, PyTuple_GetItem(tag_texts, index));
    *(index % 2 == 0 ? &tags[index / 2].key : &tags[index / 2].value) = text;
    is_valid = text != nullptr;
  }
  auto register_with = is_spare ? rollcall_register_spare : rollcall_register;
  PyObject* result = is_valid ? make_status(WAIT_FOR(register_with(client, &worker))) : nullptr;
  free(tags);
  return result;
}

// Returns the member `name`, or all members if it is null.
static PyObject* take_snapshot(Call* call, rollcall_client* client, const char* name) {
  rollcall_snapshot* snapshot = nullptr;
  if (!check_error(WAIT_FOR(rollcall_snapshot_take(client, &snapshot)))) return nullptr;
  PyObject* result = name == nullptr ? make_members(snapshot)
                                     : make_member(rollcall_snapshot_find(snapshot, name));
  rollcall_snapshot_free(snapshot);
  return result;
}

static PyObject* list_stragglers(Call* call, rollcall_client* client, const char* group) {
  rollcall_stragglers* stragglers = nullptr;
  if (!check_error(WAIT_FOR(rollcall_stragglers_list(client, group, &stragglers)))) return nullptr;
  PyObject* report = make_straggler_report(stragglers);
  rollcall_stragglers_free(stragglers);
  return report;
}

static PyObject* find_rail(rollcall_client* client, const char* name) {
  unsigned rail = 0;
  return check_error(rollcall_find_rail(client, name, &rail)) ? PyLong_FromLongLong(rail) : nullptr;
}

static PyObject* open_watch(Call* call, rollcall_client* client) {
  rollcall_watch* watch = nullptr;
  if (!check_error(WAIT_FOR(rollcall_watch_open(client, &watch)))) return nullptr;
  return adopt_resource(kWatch, watch);
}

// Keeps the GIL if an event is ready: taking it back from a busy thread costs 5 ms.
static PyObject* read_event(Call* call, rollcall_watch* watch, int timeout_ms) {
  if (atomic_exchange(&call->resource->has_reader, true)) {
    return raise_error(ROLLCALL_E_WRONG_STATE,
                       "another call is reading this watch; open one watch for each reader");
  }
  const rollcall_event* event = nullptr;
  rollcall_error code = rollcall_watch_next(watch, 0, &event);
  if (code == ROLLCALL_E_TIMEOUT && timeout_ms != 0) {
    code = WAIT_FOR(rollcall_watch_next(watch, timeout_ms, &event));
  }
  PyObject* result = code == ROLLCALL_OK          ? make_event(event)
                     : code == ROLLCALL_E_TIMEOUT ? make_none()
                                                  : make_status(code);
  call->resource->has_reader = false;
  return result;
}

static PyObject* duplicate_descriptor(int descriptor) {
  const int duplicate = fcntl(descriptor, F_DUPFD_CLOEXEC, 3);
  return duplicate < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLongLong(duplicate);
}

static PyObject* wait_for_epoch(Call* call, rollcall_client* client, uint64_t after, int timeout_ms,
                                PyObject* previous) {
  rollcall_epoch* epoch = nullptr;
  if (!check_error(WAIT_FOR(rollcall_epoch_wait(client, after, timeout_ms, &epoch)))) {
    return nullptr;
  }
  return adopt_epoch(epoch, previous);
}

static PyObject* agree_on_value(Call* call, rollcall_client* client, rollcall_op op, int64_t value,
                                int timeout_ms, PyObject* previous) {
  rollcall_epoch* epoch = nullptr;
  if (!check_error(WAIT_FOR(rollcall_agree(client, op, &value, timeout_ms, &epoch)))) {
    return nullptr;
  }
  return Py_BuildValue("LN", (long long)value, adopt_epoch(epoch, previous));
}

static PyObject* acquire_lock(Call* call, rollcall_client* client, const char* name,
                              int timeout_ms) {
  rollcall_lock* lock = nullptr;
  if (!check_error(WAIT_FOR(rollcall_lock_acquire(client, name, timeout_ms, &lock)))) {
    return nullptr;
  }
  return adopt_resource(kLock, lock);
}

#define SELF (call->arguments[0].resource)
#define ARG(index, type) (call->arguments[index].type)
#define STATUS(expression) make_status(WAIT_FOR(expression))

// X(name, signature, result). Argument in call.h has the characters of a signature.
// clang-format off
#define FOR_EACH_FUNCTION(X) \
  X(get_version, "", make_text(rollcall_version())) \
  X(close, "O", close_capsule(ARG(0, object))) \
  X(is_closed, "O", is_capsule_closed(ARG(0, object))) \
  X(open_client, "zi", open_client(call, ARG(0, text), ARG(1, int32))) \
  X(register_worker, "rizziIIQO", \
    register_worker(call, SELF, ARG(1, int32), \
                    (rollcall_worker){.size = sizeof(rollcall_worker), .name = ARG(2, text), \
                                      .group = ARG(3, text), .rank = ARG(4, int32), \
                                      .group_size = ARG(5, uint32), \
                                      .launch_timeout_ms = ARG(6, uint32), .epid = ARG(7, uint64)}, \
                    ARG(8, object))) \
  X(leave, "r", STATUS(rollcall_leave(SELF))) \
  X(report_exit, "i", STATUS((rollcall_report_exit(ARG(0, int32)), ROLLCALL_OK))) \
  X(get_own_handle, "r", make_identifier(rollcall_own_handle(SELF))) \
  X(get_own_rank, "r", make_optional(rollcall_own_rank(SELF), -1)) \
  X(get_group_size, "r", make_optional(rollcall_group_size(SELF), 0)) \
  X(set_epid, "rQ", STATUS(rollcall_set_epid(SELF, ARG(1, uint64)))) \
  X(set_tag, "rsz", STATUS(rollcall_set_tag(SELF, ARG(1, text), ARG(2, text)))) \
  X(set_node_tag, "rsz", STATUS(rollcall_set_node_tag(SELF, ARG(1, text), ARG(2, text)))) \
  X(promise_progress, "rI", STATUS(rollcall_promise(SELF, ARG(1, uint32)))) \
  X(report_progress, "r", (rollcall_progress(SELF), make_none())) \
  X(set_step, "rQ", (rollcall_set_step(SELF, ARG(1, uint64)), make_none())) \
  X(set_waiting, "ri", (rollcall_set_waiting(SELF, ARG(1, int32)), make_none())) \
  X(list_stragglers, "rz", list_stragglers(call, SELF, ARG(1, text))) \
  X(check_handle, "rQI", make_state(rollcall_check(SELF, ARG(1, uint64), ARG(2, uint32)))) \
  X(check_rank, "rziI", \
    make_state(rollcall_check_rank_in(SELF, ARG(1, text), ARG(2, int32), ARG(3, uint32)))) \
  X(check_epid, "rQI", make_state(rollcall_check_epid(SELF, ARG(1, uint64), ARG(2, uint32)))) \
  X(find_rail, "rs", find_rail(SELF, ARG(1, text))) \
  X(check_self, "r", get_table_item(type_tables.self_statuses, rollcall_check_self(SELF))) \
  X(get_handle_of_rank, "rzi", \
    make_identifier(rollcall_handle_of_rank(SELF, ARG(1, text), ARG(2, int32)))) \
  X(get_handle_of_epid, "rQ", make_identifier(rollcall_handle_of_epid(SELF, ARG(1, uint64)))) \
  X(get_reason_of, "rQ", make_reason(rollcall_reason_of(SELF, ARG(1, uint64)))) \
  X(get_reason_of_rank, "rzi", \
    make_reason(rollcall_reason_of_rank(SELF, ARG(1, text), ARG(2, int32)))) \
  X(wait_for_group, "ri", STATUS(rollcall_await_group(SELF, ARG(1, int32)))) \
  X(get_members, "r", take_snapshot(call, SELF, nullptr)) \
  X(get_member, "rs", take_snapshot(call, SELF, ARG(1, text))) \
  X(open_watch, "r", open_watch(call, SELF)) \
  X(read_event, "ri", read_event(call, SELF, ARG(1, int32))) \
  X(get_watch_fd, "r", PyLong_FromLongLong(rollcall_watch_fd(SELF))) \
  X(duplicate_watch_fd, "r", duplicate_descriptor(rollcall_watch_fd(SELF))) \
  X(send_message, "rss", STATUS(rollcall_send(SELF, ARG(1, text), ARG(2, text)))) \
  X(get_epoch_number, "r", PyLong_FromUnsignedLongLong(rollcall_epoch_number(SELF))) \
  X(wait_for_epoch, "rQiO", \
    wait_for_epoch(call, SELF, ARG(1, uint64), ARG(2, int32), ARG(3, object))) \
  X(agree, "rIqiO", \
    agree_on_value(call, SELF, ARG(1, uint32), ARG(2, int64), ARG(3, int32), ARG(4, object))) \
  X(rejoin, "r", STATUS(rollcall_rejoin(SELF))) \
  X(set_min_size, "rI", STATUS(rollcall_set_min_size(SELF, ARG(1, uint32)))) \
  X(observe_group, "rs", STATUS(rollcall_observe_group(SELF, ARG(1, text)))) \
  X(acquire_lock, "rsi", acquire_lock(call, SELF, ARG(1, text), ARG(2, int32))) \
  X(is_lock_held, "r", PyBool_FromLong(rollcall_lock_is_held(SELF))) \
  X(get_lock_token, "r", PyLong_FromUnsignedLongLong(rollcall_lock_token(SELF)))
// clang-format on

#define DEFINE_FUNCTION(name, signature, result)                                               \
  static PyObject* call_##name(PyObject*, PyObject* const* objects, ssize_t object_count) {    \
    static_assert(sizeof(signature) - 1 <= kMaxArgumentCount);                                 \
    Call call[1];                                                                              \
    PyObject* value = begin_call(call, signature, objects, object_count) ? (result) : nullptr; \
    end_call(call);                                                                            \
    return value;                                                                              \
  }
FOR_EACH_FUNCTION(DEFINE_FUNCTION)

#define DESCRIBE_FUNCTION(name, signature, result) {#name, call_##name, METH_FASTCALL, nullptr},
static PyMethodDef functions[] = {FOR_EACH_FUNCTION(DESCRIBE_FUNCTION){}};

// Called through ctypes, which raises the exception that it may set.
void rollcall_python_add_functions(PyObject* module) {
  if (load_type_tables(module)) PyModule_AddFunctions(module, functions);
}
