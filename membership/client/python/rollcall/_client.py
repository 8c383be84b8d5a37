"""The connection to the local agent."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Mapping

from . import _native
from ._errors import InvalidArgumentError
from ._exit_hook import install_exit_hook
from ._lock import Lock
from ._records import (
    Agreed, Epoch, Event, Member, Op, Rails, Reason, SelfStatus, State, StragglerReport,
)
from ._timeout import to_milliseconds, to_timeout_ms
from ._watch import Subscription, Watch

NO_RANK = -2
"""As `rank`: registers a helper process without its launcher's rank, group and size."""

_LAUNCHER_RANK = -1
_OP_CODES: dict[str, int] = {op: code for code, op in enumerate(Op)}

# Garbage collection must not close a client that has a worker, which needs it to reconnect.
_registered_clients: set[Client] = set()


class Client:
    """A connection to the local agent, with at most one worker. It reconnects automatically.

    Any thread may make any call. Timeouts are in seconds, and None is infinite. A call that waits
    releases the GIL, and raises KeyboardInterrupt at Ctrl-C, or ClosedError at close().
    """

    def __init__(self, socket: str | os.PathLike[str] | None = None,
                 timeout: float | None = 60.0) -> None:
        """Waits up to `timeout` for an agent to start, and then raises NoAgentError.

        The default `socket` is ROLLCALL_SOCKET, or else the job's or the user's agent.
        """
        path = None if socket is None else os.fsencode(socket).decode("utf-8", "surrogateescape")
        self._resource = _native.open_client(path, to_timeout_ms(timeout))
        self._streams: set[weakref.ref[Watch | Subscription]] = set()
        self._last_epoch: _native.StoredEpoch | None = None

    def close(self) -> None:
        """Also closes the client's watches and subscriptions, but releases no lock.

        A worker stays registered until its process exits, so that the exit status is its verdict.
        """
        _native.close(self._resource)
        _registered_clients.discard(self)
        for reference in self._streams.copy():
            if (stream := reference()) is not None:
                stream.close()

    @property
    def is_closed(self) -> bool:
        return _native.is_closed(self._resource)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a rollcall.Client cannot be pickled; open one in each process")

    # Worker registration.

    def register(self, *, name: str | None = None, group: str | None = None,
                 rank: int | None = None, group_size: int | None = None,
                 launch_timeout: float | None = None, epid: int | None = None,
                 tags: Mapping[str, str] | None = None, spare: bool = False) -> None:
        """Makes this process a worker. `group`, `rank` and `group_size` default to the launcher's.

        A `spare` needs `group`, and has no rank until one falls vacant.
        """
        if rank is not None and rank < 0 and rank != NO_RANK:
            raise InvalidArgumentError(f"`rank` is {rank}; ranks count from 0")
        install_exit_hook()
        _native.register_worker(
            self._resource, spare, name, group, _LAUNCHER_RANK if rank is None else rank,
            group_size or 0, to_milliseconds("launch_timeout", launch_timeout or 0), epid or 0,
            tuple(text for tag in dict(tags or {}).items() for text in tag))
        _registered_clients.add(self)

    def leave(self) -> None:
        """Ends the worker as LEFT, while the process keeps running."""
        _native.leave(self._resource)
        _registered_clients.discard(self)

    @property
    def handle(self) -> int | None:
        """The worker's handle, which identifies this instance of it on every node."""
        return _native.get_own_handle(self._resource)

    @property
    def rank(self) -> int | None:
        return _native.get_own_rank(self._resource)

    @property
    def group_size(self) -> int | None:
        return _native.get_group_size(self._resource)

    def set_epid(self, epid: int) -> None:
        """Publishes the worker's PSM2 endpoint id."""
        _native.set_epid(self._resource, epid)

    def set_tag(self, key: str, value: str) -> None:
        _native.set_tag(self._resource, key, value)

    def remove_tag(self, key: str) -> None:
        _native.set_tag(self._resource, key, None)

    def set_node_tag(self, key: str, value: str) -> None:
        _native.set_node_tag(self._resource, key, value)

    def remove_node_tag(self, key: str) -> None:
        _native.set_node_tag(self._resource, key, None)

    # Progress.

    def promise_progress(self, timeout: float | None) -> None:
        """Fails the worker as HUNG if it calls no report_progress() for `timeout`. None cancels."""
        _native.promise_progress(self._resource, to_milliseconds("timeout", timeout or 0))

    def report_progress(self) -> None:
        _native.report_progress(self._resource)

    def set_step(self, step: int) -> None:
        """Publishes the worker's step, and counts as progress. It sends nothing."""
        _native.set_step(self._resource, step)

    def set_waiting(self, is_waiting: bool) -> None:
        """Marks the start or the end of a wait for other ranks, such as a collective.

        A waiting worker is not HUNG while a rank of its group is behind it.
        """
        _native.set_waiting(self._resource, bool(is_waiting))

    def list_stragglers(self, group: str | None = None) -> StragglerReport:
        """Asks the nodes who is behind. The default `group` is the client's, or else every one."""
        return _native.list_stragglers(self._resource, group)

    # Checks, which read shared memory. `rails` are those required between this node and the
    # member's. The default `group` is the worker's or, before register(), the launcher's.

    def check(self, handle: int | None, rails: Rails = Rails.ANY) -> State:
        """Returns the state of one instance of a member, or UNKNOWN if `handle` is None."""
        return _native.check_handle(self._resource, handle or 0, rails)

    def check_rank(self, rank: int, rails: Rails = Rails.ANY, *, group: str | None = None) -> State:
        """Returns the state of the rank's latest holder."""
        return _native.check_rank(self._resource, group, rank, rails)

    def check_epid(self, epid: int, rails: Rails = Rails.ANY) -> State:
        """Returns the state of the endpoint id's latest holder."""
        return _native.check_epid(self._resource, epid, rails)

    def find_rail(self, name: str) -> Rails:
        """Returns this client's flag for "udp", "psm2" or a network of this host, as "udp/ib0"."""
        return Rails(_native.find_rail(self._resource, name))

    def check_self(self) -> SelfStatus:
        return _native.check_self(self._resource)

    def get_handle_of_rank(self, rank: int, *, group: str | None = None) -> int | None:
        return _native.get_handle_of_rank(self._resource, group, rank)

    def get_handle_of_epid(self, epid: int) -> int | None:
        return _native.get_handle_of_epid(self._resource, epid)

    def get_reason_of(self, handle: int | None) -> Reason | None:
        """Returns why the member is suspect or gone."""
        return _native.get_reason_of(self._resource, handle or 0)

    def get_reason_of_rank(self, rank: int, *, group: str | None = None) -> Reason | None:
        return _native.get_reason_of_rank(self._resource, group, rank)

    def wait_for_group(self, timeout: float | None = None) -> None:
        """Waits until each rank of the worker's group has registered or has failed to launch."""
        _native.wait_for_group(self._resource, to_timeout_ms(timeout))

    # The view, events and messages.

    def get_members(self) -> list[Member]:
        """Fetches the view from the agent."""
        return list(_native.get_members(self._resource))

    def get_member(self, name: str) -> Member | None:
        """Fetches the view, and returns the member `name`, such as "n1" or "n1/reco"."""
        return _native.get_member(self._resource, name)

    def watch(self) -> Watch:
        watch = Watch(_native.open_watch(self._resource))
        self._add_stream(watch)
        return watch

    def subscribe(self, callback: Callable[[Event], object]) -> Subscription:
        """Calls `callback` on a new thread for each event, in order. Its exceptions are printed."""
        if not callable(callback):
            raise TypeError(f"`callback` is {callback!r}; give a function that takes an Event")
        subscription = Subscription(self.watch(), callback)
        self._add_stream(subscription)
        return subscription

    def _add_stream(self, stream: Watch | Subscription) -> None:
        self._streams.add(weakref.ref(stream, self._streams.discard))
        if self.is_closed:  # by another thread, which may have missed `stream`
            stream.close()

    def send(self, topic: str, text: str) -> None:
        """Sends `text` to every watch on every live node, this one's too."""
        _native.send_message(self._resource, topic, text)

    # Agreement.

    def get_epoch_number(self) -> int:
        """Returns the number of the latest epoch that this node knows, or 0. It is a check."""
        return _native.get_epoch_number(self._resource)

    def wait_for_epoch(self, after: int = 0, timeout: float | None = None) -> Epoch:
        """Waits for an epoch whose number exceeds `after`, and returns the latest.

        A worker in a group gets an epoch in which it is a member, or else an exception.
        """
        self._last_epoch = stored = _native.wait_for_epoch(
            self._resource, after, to_timeout_ms(timeout), self._last_epoch)
        return stored[0]

    def agree(self, op: Op | str, value: int, timeout: float | None = None) -> Agreed:
        """Reduces `value` over the group, with one outcome for all, whoever dies meanwhile.

        After TimeoutError or NoAgentError, the next call resumes this one, and its own `op` and
        `value` are ignored. A worker makes one call at a time.
        """
        if op not in _OP_CODES:
            raise InvalidArgumentError(f"`op` is {op!r}; give one of {', '.join(Op)}")
        result, stored = _native.agree(self._resource, _OP_CODES[op], value,
                                       to_timeout_ms(timeout), self._last_epoch)
        self._last_epoch = stored
        return Agreed(result, stored[0])

    def rejoin(self) -> None:
        """Makes an excluded worker a member again. Waits up to 60 s."""
        _native.rejoin(self._resource)

    def set_min_size(self, min_size: int) -> None:
        """An epoch with fewer members is UNDERSIZED. The largest value in the group applies."""
        _native.set_min_size(self._resource, min_size)

    def observe_group(self, group: str) -> None:
        """Makes the epoch calls refer to `group`, for a client with no worker in a group."""
        _native.observe_group(self._resource, group)

    def acquire_lock(self, name: str, timeout: float | None = None) -> Lock:
        """Waits in order of arrival for a lock that has at most one holder in the cluster."""
        return Lock(name, _native.acquire_lock(self._resource, name, to_timeout_ms(timeout)))
