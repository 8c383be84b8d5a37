#include "membership/client/python/native/records.h"

#include <string.h>

TypeTables type_tables;

static const char kEpochCapsule[] = "epoch";

bool load_type_tables(PyObject* module) {
  const struct {
    PyObject** table;
    const char* name;
  } entries[] = {{&type_tables.states, "STATES"},
                 {&type_tables.reasons, "REASONS"},
                 {&type_tables.event_types, "EVENT_TYPES"},
                 {&type_tables.epoch_states, "EPOCH_STATES"},
                 {&type_tables.self_statuses, "SELF_STATUSES"},
                 {&type_tables.errors, "ERRORS"},
                 {&type_tables.member, "MEMBER"},
                 {&type_tables.event, "EVENT"},
                 {&type_tables.epoch_member, "EPOCH_MEMBER"},
                 {&type_tables.epoch, "EPOCH"},
                 {&type_tables.straggler, "STRAGGLER"},
                 {&type_tables.straggler_report, "STRAGGLER_REPORT"}};
  for (size_t index = 0; index < sizeof entries / sizeof *entries; ++index) {
    PyObject* table = PyObject_GetAttrString(module, entries[index].name);
    if (table == nullptr) return false;
    *entries[index].table = table;
  }
  return true;
}

PyObject* make_none() {
  Py_IncRef(&_Py_NoneStruct);
  return &_Py_NoneStruct;
}

static PyObject* decode_text(const char* data, size_t size) {
  return PyUnicode_DecodeUTF8(data, (ssize_t)size, "surrogateescape");
}

PyObject* make_text(const char* text) { return decode_text(text, strlen(text)); }

PyObject* make_optional(long long value, long long sentinel) {
  return value == sentinel ? make_none() : PyLong_FromLongLong(value);
}

PyObject* make_identifier(uint64_t value) {
  return value == 0 ? make_none() : PyLong_FromUnsignedLongLong(value);
}

PyObject* get_table_item(PyObject* table, ssize_t index) {
  PyObject* item = PyTuple_GetItem(table, index);
  Py_IncRef(item);
  return item;
}

static PyObject* make_time(int64_t time_us) { return PyFloat_FromDouble((double)time_us / 1e6); }

static PyObject* discard_object(PyObject* object) {
  Py_DecRef(object);
  return nullptr;
}

// Steals `values`, which are in the order of the dataclass's fields. It bypasses __init__, which
// takes several microseconds in a frozen dataclass.
static PyObject* make_record(PyObject* layout, PyObject* const* values, ssize_t value_count) {
  PyObject* record = PyType_GenericAlloc(PyTuple_GetItem(layout, 0), 0);
  for (ssize_t index = 0; index < value_count; ++index) {
    PyObject* name = PyTuple_GetItem(layout, index + 1);
    if (record == nullptr || name == nullptr || values[index] == nullptr ||
        PyObject_GenericSetAttr(record, name, values[index]) != 0) {
      record = discard_object(record);
    }
    Py_DecRef(values[index]);
  }
  return record;
}

#define MAKE_RECORD(layout, ...)                  \
  make_record(layout, (PyObject*[]){__VA_ARGS__}, \
              sizeof((PyObject*[]){__VA_ARGS__}) / sizeof(PyObject*))

// Steals `item`. Returns `tuple`, or releases it and returns null if `item` is null.
static PyObject* store_item(PyObject* tuple, size_t index, PyObject* item) {
  if (item == nullptr) return discard_object(tuple);
  PyTuple_SetItem(tuple, (ssize_t)index, item);
  return tuple;
}

// As store_item(), for a dict.
static PyObject* store_entry(PyObject* dict, const char* key_text, PyObject* value) {
  PyObject* key = make_text(key_text);
  const bool is_stored =
      key != nullptr && value != nullptr && PyDict_SetItem(dict, key, value) == 0;
  Py_DecRef(key);
  Py_DecRef(value);
  return is_stored ? dict : discard_object(dict);
}

static PyObject* make_tags(const rollcall_member* member) {
  PyObject* tags = PyDict_New();
  for (size_t index = 0; tags != nullptr && index < member->tag_count; ++index) {
    tags = store_entry(tags, member->tags[index].key, make_text(member->tags[index].value));
  }
  return tags;
}

static PyObject* make_rails(const rollcall_member* member) {
  PyObject* rails = PyDict_New();
  for (size_t index = 0; rails != nullptr && index < member->rail_count; ++index) {
    const rollcall_rail* rail = &member->rails[index];
    rails = store_entry(rails, rail->name, PyBool_FromLong(rail->is_up));
  }
  return rails;
}

PyObject* make_member(const rollcall_member* member) {
  if (member == nullptr) return make_none();
  return MAKE_RECORD(
      type_tables.member, make_text(member->name), PyLong_FromUnsignedLongLong(member->handle),
      PyBool_FromLong(member->is_worker), get_table_item(type_tables.states, member->state),
      get_table_item(type_tables.reasons, member->reason), make_time(member->since_us),
      make_text(member->detail), make_tags(member), make_text(member->address), make_rails(member),
      make_text(member->node), make_text(member->group), make_optional(member->rank, -1),
      make_optional(member->pid, 0), make_identifier(member->epid),
      make_optional(member->exit_code, -1), make_optional(member->signal, 0),
      PyBool_FromLong(member->oom));
}

PyObject* make_members(const rollcall_snapshot* snapshot) {
  const size_t member_count = rollcall_snapshot_size(snapshot);
  PyObject* members = PyTuple_New((ssize_t)member_count);
  for (size_t index = 0; members != nullptr && index < member_count; ++index) {
    members = store_item(members, index, make_member(rollcall_snapshot_at(snapshot, index)));
  }
  return members;
}

PyObject* make_event(const rollcall_event* event) {
  return MAKE_RECORD(type_tables.event, get_table_item(type_tables.event_types, event->type),
                     make_time(event->time_us), make_member(event->member),
                     make_text(event->changed_rail.name),
                     PyBool_FromLong(event->changed_rail.is_up), make_text(event->from),
                     make_text(event->topic), decode_text(event->text, event->text_size));
}

PyObject* make_straggler_report(const rollcall_stragglers* stragglers) {
  PyObject* items = PyTuple_New((ssize_t)stragglers->count);
  for (size_t index = 0; items != nullptr && index < stragglers->count; ++index) {
    const rollcall_straggler* item = stragglers->items[index];
    items = store_item(items, index,
                       MAKE_RECORD(type_tables.straggler, make_member(item->member),
                                   PyLong_FromUnsignedLongLong(item->step),
                                   PyLong_FromUnsignedLongLong(item->leading_step),
                                   PyBool_FromLong(item->is_waiting)));
  }
  return MAKE_RECORD(type_tables.straggler_report, items,
                     PyLong_FromUnsignedLongLong(stragglers->waiting_count),
                     PyBool_FromLong(stragglers->is_complete));
}

static PyObject* make_epoch_members(const rollcall_epoch* epoch, PyObject* previous) {
  if (previous != &_Py_NoneStruct) {
    const rollcall_epoch* known = PyCapsule_GetPointer(PyTuple_GetItem(previous, 1), kEpochCapsule);
    if (known == nullptr) return nullptr;
    if (known->members == epoch->members) {
      return PyObject_GetAttrString(PyTuple_GetItem(previous, 0), "members");
    }
  }
  PyObject* members = PyTuple_New(epoch->member_count);
  for (size_t index = 0; members != nullptr && index < epoch->member_count; ++index) {
    const rollcall_epoch_member* member = epoch->members[index];
    members = store_item(members, index,
                         MAKE_RECORD(type_tables.epoch_member, make_text(member->name),
                                     make_identifier(member->handle), make_text(member->node),
                                     make_text(member->address), PyLong_FromLongLong(member->rank),
                                     PyLong_FromUnsignedLongLong(member->since_epoch)));
  }
  return members;
}

static void free_epoch(PyObject* storage) {
  rollcall_epoch_free(PyCapsule_GetPointer(storage, kEpochCapsule));
}

PyObject* adopt_epoch(rollcall_epoch* epoch, PyObject* previous) {
  PyObject* storage = PyCapsule_New(epoch, kEpochCapsule, free_epoch);
  if (storage == nullptr) {
    rollcall_epoch_free(epoch);
    return nullptr;
  }
  PyObject* record =
      MAKE_RECORD(type_tables.epoch, PyLong_FromUnsignedLongLong(epoch->number),
                  get_table_item(type_tables.epoch_states, epoch->state), make_text(epoch->group),
                  make_optional(epoch->group_size, 0), make_optional(epoch->index, -1),
                  make_optional(epoch->rank, -1), make_epoch_members(epoch, previous));
  return Py_BuildValue("NN", record, storage);
}
