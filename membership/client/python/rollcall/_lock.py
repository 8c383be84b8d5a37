"""A lock of the cluster."""

from __future__ import annotations

from . import _native
from ._errors import ClosedError

# Garbage collection must not release a lock while the program relies on it.
_unreleased_locks: set[Lock] = set()


class Lock:
    """From Client.acquire_lock(). It is held until release(), process exit or loss of the lease.

    `token` is higher than that of every earlier holder. A holder can pause after is_held(), so send
    the token with each write, and have the receiver reject one that is lower than any it has seen.
    """

    def __init__(self, name: str, resource: _native.Resource) -> None:
        self.name = name
        self.token = _native.get_lock_token(resource)
        self._resource = resource
        _unreleased_locks.add(self)

    def is_held(self) -> bool:
        """False before another process can get the lock, and from then on. It reads a clock."""
        try:
            return _native.is_lock_held(self._resource)
        except ClosedError:
            return False

    def release(self) -> None:
        """Does nothing if the lock is already released."""
        _native.close(self._resource)
        _unreleased_locks.discard(self)

    def __enter__(self) -> Lock:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<rollcall.Lock {self.name!r} token={self.token} is_held={self.is_held()}>"
