// The part of CPython's ABI that the binding uses. It is the same in every release from 3.9.
//
// <Python.h> would compile in the layout of an object, which differs in free-threaded builds. Here
// PyObject is opaque, so one binary serves all builds, and building it needs no Python headers.
#pragma once

#include <sys/types.h>

typedef struct PyObject PyObject;
typedef struct PyThreadState PyThreadState;

typedef struct {
  const char* name;
  PyObject* (*function)(PyObject* module, PyObject* const* arguments, ssize_t argument_count);
  int flags;
  const char* doc;
} PyMethodDef;

constexpr int METH_FASTCALL = 0x80;

extern PyObject _Py_NoneStruct;
extern PyObject* PyExc_OSError;
extern PyObject* PyExc_TypeError;

void Py_IncRef(PyObject* object_or_null);
void Py_DecRef(PyObject* object_or_null);

PyThreadState* PyEval_SaveThread();
void PyEval_RestoreThread(PyThreadState* state);

int PyErr_CheckSignals();
void PyErr_Clear();
int PyErr_ExceptionMatches(PyObject* type);
PyObject* PyErr_Format(PyObject* type, const char* format, ...);
PyObject* PyErr_NoMemory();
PyObject* PyErr_Occurred();
PyObject* PyErr_SetFromErrno(PyObject* type);

int PyModule_AddFunctions(PyObject* module, PyMethodDef* functions);
PyObject* PyObject_GetAttrString(PyObject* object, const char* name);
int PyObject_GenericSetAttr(PyObject* object, PyObject* name, PyObject* value);
PyObject* PyType_GenericAlloc(PyObject* type, ssize_t item_count);
PyObject* Py_BuildValue(const char* format, ...);

PyObject* PyCapsule_New(void* pointer, const char* name, void (*destructor)(PyObject*));
void* PyCapsule_GetPointer(PyObject* capsule, const char* name);

PyObject* PyBool_FromLong(long value);
PyObject* PyFloat_FromDouble(double value);
PyObject* PyLong_FromLongLong(long long value);
PyObject* PyLong_FromUnsignedLongLong(unsigned long long value);
long long PyLong_AsLongLong(PyObject* integer);
unsigned long long PyLong_AsUnsignedLongLong(PyObject* integer);
PyObject* PyNumber_Index(PyObject* object);

int PyBytes_AsStringAndSize(PyObject* bytes, char** data, ssize_t* size);
PyObject* PyUnicode_AsEncodedString(PyObject* text, const char* encoding, const char* errors);
PyObject* PyUnicode_DecodeUTF8(const char* data, ssize_t size, const char* errors);

PyObject* PyDict_New();
int PyDict_SetItem(PyObject* dict, PyObject* key, PyObject* value);
PyObject* PyList_New(ssize_t size);
int PyList_Append(PyObject* list, PyObject* item);
PyObject* PyTuple_New(ssize_t size);
ssize_t PyTuple_Size(PyObject* tuple);
PyObject* PyTuple_GetItem(PyObject* tuple, ssize_t index);  // returns a borrowed reference
int PyTuple_SetItem(PyObject* tuple, ssize_t index, PyObject* item);  // steals the reference
