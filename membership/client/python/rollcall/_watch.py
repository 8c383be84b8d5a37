"""Event streams. asyncio and threading are imported on first use, as they are slow to import."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable

from . import _native
from ._errors import BusyError, ClosedError
from ._records import Event
from ._timeout import FOREVER_MS, to_timeout_ms

# `async for` yields to the event loop after this many events, even if more are ready.
_ASYNC_BATCH_SIZE = 64
_EXIT_TIMEOUT_S = 1.0
_CALLBACK_THREAD_NAME = "rollcall-subscription"


class Watch:
    """From Client.watch(): the view as events, then SYNCED, then each change.

    It is an iterator and an asynchronous iterator, for one reader at a time. Both end at close().
    """

    def __init__(self, resource: _native.Resource) -> None:
        self._resource = resource
        self._async_read_count = 0
        self._close_callbacks: set[Callable[[], object]] = set()

    def read_event(self, timeout: float | None = None) -> Event | None:
        """Returns the next event, or None after `timeout` seconds."""
        return _native.read_event(self._resource, to_timeout_ms(timeout))

    def fileno(self) -> int:
        """For select or poll. When it is readable, call read_event(0) until that returns None."""
        return _native.get_watch_fd(self._resource)

    def close(self) -> None:
        """Any thread may call it, also more than once."""
        _native.close(self._resource)
        for callback in self._close_callbacks.copy():
            callback()

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Watch:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Watch:
        return self

    def __next__(self) -> Event:
        try:
            event = _native.read_event(self._resource, FOREVER_MS)
        except ClosedError:
            raise StopIteration from None
        assert event is not None
        return event

    def __aiter__(self) -> Watch:
        return self

    async def __anext__(self) -> Event:
        """Loses no event if it is cancelled."""
        self._async_read_count += 1
        if self._async_read_count % _ASYNC_BATCH_SIZE == 0:
            import asyncio
            await asyncio.sleep(0)
        try:
            while (event := _native.read_event(self._resource, 0)) is None:
                await self._wait_until_readable()
        except ClosedError:
            raise StopAsyncIteration from None
        return event

    async def _wait_until_readable(self) -> None:
        import asyncio
        loop = asyncio.get_running_loop()
        is_ready = asyncio.Event()

        def wake_reader() -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(is_ready.set)

        # A duplicate stays valid in the loop's selector if the watch is closed meanwhile.
        descriptor = _native.duplicate_watch_fd(self._resource)
        try:
            self._close_callbacks.add(wake_reader)
            loop.add_reader(descriptor, is_ready.set)
            if not _native.is_closed(self._resource):
                await is_ready.wait()
        finally:
            self._close_callbacks.discard(wake_reader)
            loop.remove_reader(descriptor)
            os.close(descriptor)


class Subscription:
    """From Client.subscribe(): a daemon thread that calls a function for each event of a watch."""

    def __init__(self, watch: Watch, callback: Callable[[Event], object]) -> None:
        import threading
        self._watch = watch
        self._callback = callback
        self._thread = threading.Thread(target=self._dispatch_events, name=_CALLBACK_THREAD_NAME,
                                        daemon=True)
        self._thread.start()
        _running_subscriptions.add(self)

    def close(self) -> None:
        """Ends the calls. Waits for a running callback, unless a callback calls it."""
        import threading
        self._watch.close()
        if threading.current_thread().name != _CALLBACK_THREAD_NAME:
            self._thread.join()
        _running_subscriptions.discard(self)

    def __enter__(self) -> Subscription:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _dispatch_events(self) -> None:
        while True:
            try:
                event = next(self._watch, None)
            except BusyError:  # the watch delivers AGENT_LOST, and retries
                continue
            if event is None:
                return
            try:
                self._callback(event)
            except Exception as error:  # a later event may report a failure, so continue
                sys.excepthook(type(error), error, error.__traceback__)


_running_subscriptions: set[Subscription] = set()


@atexit.register
def _stop_subscriptions() -> None:
    """The interpreter aborts at exit if a daemon thread holds the lock of sys.stdout."""
    subscriptions = _running_subscriptions.copy()
    for subscription in subscriptions:
        subscription._watch.close()
    for subscription in subscriptions:
        subscription._thread.join(_EXIT_TIMEOUT_S)
