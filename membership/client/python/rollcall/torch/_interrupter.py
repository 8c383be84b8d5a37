"""Unblocks threads that wait for a silent host in gloo or in a TCPStore.

Neither has a call that cancels a wait, but both raise when their socket is shut down.
"""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator
from typing import Callable

from ._gloo_waits import poll_gloo_threads
from ._rounds import POLL_INTERVAL_S, EpochMonitor

_TIMEVAL_SIZE = 16
_REPEAT_INTERVAL_S = 0.02
_IDLE_POLL_INTERVAL_S = 0.0005
_IDLE_TIMEOUT_S = 1.0
# gloo never closes a connection whose unread data is for an operation that has failed.
_CLOSE_TIMEOUT_S = 0.05


def _list_sockets() -> Iterator[tuple[int, socket.socket]]:
    """Yields the inode and a duplicate of each socket, as another thread may close the original."""
    for name in os.listdir("/proc/self/fd"):
        try:
            # Closing the duplicate of a regular file would release this process's locks on it.
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            descriptor = os.dup(int(name))
        except OSError:
            continue
        try:
            # With SOCK_NONBLOCK, a default timeout does not make Python change the file's flags.
            duplicate = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK,
                                      fileno=descriptor)
        except OSError:
            os.close(descriptor)
            continue
        with duplicate:
            yield os.fstat(descriptor).st_ino, duplicate


def _is_gloo_connection(connection: socket.socket) -> bool:
    """gloo sets both timeouts on a non-blocking socket, where others have no reason to."""
    return not os.get_blocking(connection.fileno()) and all(
        any(connection.getsockopt(socket.SOL_SOCKET, option, _TIMEVAL_SIZE))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO))


class Interrupter:
    """Within a `with` block, interrupts communication as soon as `monitor`'s epoch ends.

    It affects the connections of gloo and those to `store_port`, if they were made in the block.
    """

    def __init__(self, monitor: EpochMonitor, store_port: int,
                 on_interrupt: Callable[[], None] = lambda: None) -> None:
        self.is_interrupted = False
        self._monitor = monitor
        self._store_port = store_port
        self._on_interrupt = on_interrupt
        self._earlier_inodes = {inode for inode, _ in _list_sockets()}
        self._lock = threading.Lock()
        self._has_exited = threading.Event()

    def __enter__(self) -> Interrupter:
        threading.Thread(target=self._monitor_epoch, name="rollcall-interrupter",
                         daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        # A join would delay the recovery until the thread's poll ends.
        with self._lock:
            self._has_exited.set()

    def interrupt_communication(self) -> None:
        """Also waits until gloo's threads are idle, which destroying their group requires."""
        with self._lock:
            if self._has_exited.is_set():
                return
            self.is_interrupted = True
            self._on_interrupt()
            start = time.monotonic()
            while (elapsed_s := time.monotonic() - start) < _IDLE_TIMEOUT_S:
                has_connection = self._shut_down_connections()
                if poll_gloo_threads(not has_connection or elapsed_s > _CLOSE_TIMEOUT_S):
                    return
                time.sleep(_IDLE_POLL_INTERVAL_S)

    def _shut_down_connections(self) -> bool:
        """Returns whether gloo has yet to close one."""
        has_gloo_connection = False
        for inode, connection in _list_sockets():
            with contextlib.suppress(OSError):
                if inode in self._earlier_inodes or not self._is_tcp(connection):
                    continue
                is_gloo = _is_gloo_connection(connection)
                has_gloo_connection |= is_gloo
                if is_gloo or connection.getpeername()[1] == self._store_port:
                    connection.shutdown(socket.SHUT_RDWR)
        return has_gloo_connection

    @staticmethod
    def _is_tcp(connection: socket.socket) -> bool:
        return (connection.family in (socket.AF_INET, socket.AF_INET6) and
                connection.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM)

    def _monitor_epoch(self) -> None:
        while not self._has_exited.is_set():
            # Repeats, since a process group that is under construction makes new connections.
            if self.is_interrupted or self._monitor.wait_for_end(POLL_INTERVAL_S):
                self.interrupt_communication()
                self._has_exited.wait(_REPEAT_INTERVAL_S)
