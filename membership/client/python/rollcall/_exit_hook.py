"""Reports the status that a worker passes to os._exit(), as a multiprocessing child does.

os._exit() runs no exit handler. Before Linux 6.15, the agent cannot read the status after the
parent has reaped the process, and would report a clean end as a failure.
"""

import os

from . import _native

_original_exit = os._exit
_is_installed = False


def report_and_exit(status: int) -> None:
    """os._exit(), which first reports `status` to rollcall."""
    try:
        _native.report_exit(status)
    finally:
        _original_exit(status)


def install_exit_hook() -> None:
    global _original_exit, _is_installed
    current_exit = os._exit
    if not _is_installed:
        _is_installed = True
        _original_exit = current_exit
        setattr(os, "_exit", report_and_exit)
