"""Converts timeouts to the C library's unit."""

from __future__ import annotations

from ._errors import InvalidArgumentError

FOREVER_MS = -1
_INFINITY = float("inf")
_MAX_TIMEOUT_MS = 2**31 - 1


def to_milliseconds(name: str, seconds: float) -> int:
    """Rounds up, so that a positive duration stays positive. `name` is for the error message."""
    if not 0 <= seconds < 2**32 / 1000:
        raise InvalidArgumentError(f"`{name}` is {seconds!r}; give seconds, from 0 to 49 days")
    return int(-(-seconds * 1000 // 1))


def to_timeout_ms(timeout: float | None) -> int:
    """A negative `timeout` has expired, as when it is computed from a deadline."""
    if timeout is None or timeout == _INFINITY:
        return FOREVER_MS
    seconds = min(max(timeout, 0), _MAX_TIMEOUT_MS // 1000)
    return to_milliseconds("timeout", seconds)
