"""The functions of native/module.c, which adds them to this module when it is imported.

They are built-in functions, because a call through ctypes takes 0.4 microseconds.
"""

from __future__ import annotations

import ctypes
import dataclasses
import os
import sys
from collections.abc import Callable

from . import _errors
from ._records import (
    Epoch, EpochMember, EpochState, Event, EventType, Member, Reason, SelfStatus, State,
    Straggler, StragglerReport,
)


class Resource:
    """For type checkers: a capsule with a client, a watch or a lock."""


def _get_layout(record_type: type) -> tuple[object, ...]:
    return (record_type, *(sys.intern(field.name) for field in dataclasses.fields(record_type)))


# Indexed by the C library's values.
STATES = tuple(State)
REASONS = (None, *Reason)
EVENT_TYPES = tuple(EventType)
EPOCH_STATES = tuple(EpochState)
SELF_STATUSES = tuple(map(SelfStatus, range(2 * SelfStatus.WAS_FAILED)))
ERRORS = _errors.ERRORS

# A dataclass, and then the names of its fields.
MEMBER = _get_layout(Member)
EVENT = _get_layout(Event)
EPOCH_MEMBER = _get_layout(EpochMember)
EPOCH = _get_layout(Epoch)
STRAGGLER = _get_layout(Straggler)
STRAGGLER_REPORT = _get_layout(StragglerReport)

StoredEpoch = tuple[Epoch, object]

# Timeouts are in milliseconds.
get_version: Callable[[], str]
close: Callable[[Resource], None]
is_closed: Callable[[Resource], bool]
open_client: Callable[[str | None, int], Resource]
register_worker: Callable[
    [Resource, bool, str | None, str | None, int, int, int, int, tuple[str, ...]], None]
leave: Callable[[Resource], None]
report_exit: Callable[[int], None]
get_own_handle: Callable[[Resource], int | None]
get_own_rank: Callable[[Resource], int | None]
get_group_size: Callable[[Resource], int | None]
set_epid: Callable[[Resource, int], None]
set_tag: Callable[[Resource, str, str | None], None]
set_node_tag: Callable[[Resource, str, str | None], None]
promise_progress: Callable[[Resource, int], None]
report_progress: Callable[[Resource], None]
set_step: Callable[[Resource, int], None]
set_waiting: Callable[[Resource, bool], None]
list_stragglers: Callable[[Resource, str | None], StragglerReport]
check_handle: Callable[[Resource, int, int], State]
check_rank: Callable[[Resource, str | None, int, int], State]
check_epid: Callable[[Resource, int, int], State]
find_rail: Callable[[Resource, str], int]
check_self: Callable[[Resource], SelfStatus]
get_handle_of_rank: Callable[[Resource, str | None, int], int | None]
get_handle_of_epid: Callable[[Resource, int], int | None]
get_reason_of: Callable[[Resource, int], Reason | None]
get_reason_of_rank: Callable[[Resource, str | None, int], Reason | None]
wait_for_group: Callable[[Resource, int], None]
get_members: Callable[[Resource], tuple[Member, ...]]
get_member: Callable[[Resource, str], Member | None]
open_watch: Callable[[Resource], Resource]
read_event: Callable[[Resource, int], Event | None]
get_watch_fd: Callable[[Resource], int]
duplicate_watch_fd: Callable[[Resource], int]
send_message: Callable[[Resource, str, str], None]
get_epoch_number: Callable[[Resource], int]
wait_for_epoch: Callable[[Resource, int, int, StoredEpoch | None], StoredEpoch]
agree: Callable[[Resource, int, int, int, StoredEpoch | None], tuple[int, StoredEpoch]]
rejoin: Callable[[Resource], None]
set_min_size: Callable[[Resource, int], None]
observe_group: Callable[[Resource, str], None]
acquire_lock: Callable[[Resource, str, int], Resource]
is_lock_held: Callable[[Resource], bool]
get_lock_token: Callable[[Resource], int]

if sys.implementation.name != "cpython":
    raise ImportError(f"rollcall does not support {sys.implementation.name}; use CPython")
_library = ctypes.PyDLL(os.path.join(os.path.dirname(__file__), "librollcall_python.so"))
_library.rollcall_python_add_functions(ctypes.py_object(sys.modules[__name__]))
