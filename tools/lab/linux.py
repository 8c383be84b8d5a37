"""The system calls that Python 3.11 lacks."""

import ctypes
import os
from pathlib import Path

CLONE_NEWNS = 0x00020000
CLONE_NEWUTS = 0x04000000
CLONE_NEWNET = 0x40000000
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MNT_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)


def _check_result(result: int, operation: str) -> None:
    if result != 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, f"{operation}: {os.strerror(error_number)}")


def unshare(flags: int) -> None:
    _check_result(_libc.unshare(flags), "unshare")


def setns(descriptor: int) -> None:
    _check_result(_libc.setns(descriptor, 0), "setns")


def mount(filesystem_type: str, target: Path, options: str = "") -> None:
    _check_result(_libc.mount(b"none", bytes(target), filesystem_type.encode(), 0,
                              options.encode()),
                  f"mount {target}")


def bind(source: Path, target: Path) -> None:
    _check_result(_libc.mount(bytes(source), bytes(target), None, _MS_BIND | _MS_REC, None),
                  f"bind {target}")


def unmount(target: Path) -> None:
    _check_result(_libc.umount2(bytes(target), _MNT_DETACH), f"unmount {target}")
