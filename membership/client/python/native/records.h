// Converts the library's values to Python objects. A function that returns a PyObject* returns a
// new reference, or null with an exception set.
#pragma once

#include <rollcall/rollcall.h>

#include "membership/client/python/native/python_abi.h"

// The upper-case attributes of rollcall/_native.py, which describes them.
typedef struct {
  PyObject *states, *reasons, *event_types, *epoch_states, *self_statuses, *errors;
  PyObject *member, *event, *epoch_member, *epoch, *straggler, *straggler_report;
} TypeTables;

extern TypeTables type_tables;

bool load_type_tables(PyObject* module);

PyObject* make_none();
PyObject* make_text(const char* text);
// None if `value` is `sentinel`.
PyObject* make_optional(long long value, long long sentinel);
// A handle or an endpoint id; None for zero.
PyObject* make_identifier(uint64_t value);
PyObject* get_table_item(PyObject* table, ssize_t index);

PyObject* make_member(const rollcall_member* member);
PyObject* make_members(const rollcall_snapshot* snapshot);
PyObject* make_event(const rollcall_event* event);
PyObject* make_straggler_report(const rollcall_stragglers* stragglers);

// Takes ownership of `epoch`, and returns (Epoch, storage). `previous` is None or an earlier
// result, whose members are reused if they are the same, so that a round's cost is independent of
// their count.
PyObject* adopt_epoch(rollcall_epoch* epoch, PyObject* previous);
