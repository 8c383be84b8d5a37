"""Fails the waits that gloo overlooks when a connection closes.

gloo reports a closed connection to the operations that have not begun. One that has transferred
part of its data, or has queued it, waits until its timeout. No Python call reaches that operation's
buffer, so this finds it from the futex on which its thread sleeps, and calls gloo's own
UnboundBuffer::signalException(). Without those symbols or /proc, the timeout applies.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import struct
from pathlib import Path
from typing import Any

_BUFFER_CLASS = "4gloo9transport3tcp13UnboundBuffer"
_WORD = struct.Struct("P")
# Both condition variables lie within this many bytes of a buffer's start, and a buffer is larger.
_MAX_FUTEX_OFFSET = 192
_EXCEPTION_SIZE = 64  # at least sizeof(std::runtime_error)
_FUTEX_SYSCALLS = {"x86_64": 202, "aarch64": 98, "ppc64le": 221}
_WORKER_THREAD_NAME = "pt_gloo_runloop"


class _Library:
    """Calls C++ through the Itanium ABI. libstdc++ is among the library's dependencies."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libtorch_cpu.so", mode=os.RTLD_NOLOAD)
        # An object points past the offset and the type information in its class's vtable.
        self.vtable_pointer = _WORD.pack(
            self._get_address(f"_ZTVN{_BUFFER_CLASS}E") + 2 * _WORD.size)
        self._signal_exception = self._get_function(
            f"_ZN{_BUFFER_CLASS}15signalExceptionENSt15__exception_ptr13exception_ptrE", 2)
        self._error = self._get_function("__cxa_allocate_exception", 1)(_EXCEPTION_SIZE)
        self._get_function("__cxa_init_primary_exception", 3)(
            self._error, self._get_address("_ZTISt13runtime_error"), None)
        self._get_function("_ZNSt13runtime_errorC1EPKc", 2)(
            self._error, b"the gloo transfer was interrupted, as its epoch has ended")
        self._add_reference = self._get_function("_ZNSt15__exception_ptr13exception_ptrC1EPv", 2)
        self._add_reference(ctypes.byref(ctypes.c_void_p()), self._error)  # never released

    def fail_buffer(self, address: int) -> None:
        exception_ptr = ctypes.c_void_p()
        self._add_reference(ctypes.byref(exception_ptr), self._error)
        self._signal_exception(address, ctypes.byref(exception_ptr))

    def _get_address(self, symbol: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self._library, symbol))

    def _get_function(self, symbol: str, argument_count: int) -> Any:
        prototype = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * argument_count)
        return prototype(self._get_address(symbol))


@functools.lru_cache(maxsize=None)
def _load_library() -> _Library | None:
    with contextlib.suppress(OSError, ValueError):
        return _Library()
    return None


def _find_buffer(library: _Library, futex_address: int) -> int | None:
    start = (futex_address & -_WORD.size) - _MAX_FUTEX_OFFSET
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        offset = os.pread(memory.fileno(), _MAX_FUTEX_OFFSET, start).rfind(library.vtable_pointer)
    return start + offset if offset >= 0 and offset % _WORD.size == 0 else None


def poll_gloo_threads(should_fail_waits: bool) -> bool:
    """Returns whether gloo's threads are idle.

    `should_fail_waits` requires that gloo makes no more progress, as it could free a buffer.
    """
    library = _load_library()
    if library is None:
        return True
    is_idle = True
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            # `running`, or the system call's number and arguments.
            fields = (thread / "syscall").read_text().split()
            if len(fields) < 2:
                is_idle &= (thread / "comm").read_text().strip() != _WORKER_THREAD_NAME
            elif (int(fields[0]) == _FUTEX_SYSCALLS.get(os.uname().machine)
                  and (address := _find_buffer(library, int(fields[1], 16))) is not None):
                if should_fail_waits:
                    library.fail_buffer(address)
                is_idle = False
    return is_idle
