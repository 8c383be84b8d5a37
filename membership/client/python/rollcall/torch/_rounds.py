"""The `agree` rounds in which a group's members settle on an epoch and its store.

Every round is an OR, since a new member starts at whichever round is next. A member's first vote is
a veto, and each later one refers to the epoch of the round before. A round with no veto and that
same epoch is *stable*: every member of the epoch has voted in it, and gets its result.
"""

from __future__ import annotations

import contextlib
import enum
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Callable

import rollcall

POLL_INTERVAL_S = 0.1
# A round reduces only the votes of members that remain. These tags also outlast their worker.
FINISHED_TAG = "torch.finished"  # how many training runs the worker has completed
TORCHRUN_TAG = "torch.torchrun"  # on an elastic worker: the Settings.elastic_group of its launcher
_PORT_MASK = 0xFFFF
# A node with the wrong --nnodes causes the mismatch at the other nodes too, until it exits.
_MISMATCH_TIMEOUT_S = 10.0
_AGENT_RESTART_TIMEOUT_S = 10.0


class Vote(enum.IntFlag):
    """The bits above the store's port."""

    NONE = 0
    VETO = 1 << 16
    FINISHED = 1 << 17  # the voter's training has ended successfully
    UNFINISHED = 1 << 18
    STARTED = 1 << 19  # the voter has trained in an earlier epoch
    LAST_CALL = 1 << 20  # the voter has not, and still waits for more members
    UNDERSIZED = 1 << 21  # the launcher's group is below `rollcall run --min-size`
    # Among torchrun's agents:
    ABORTED = 1 << 22  # the voter exits after a failure
    ELASTIC = 1 << 23  # the workers recover in the process, and need no restart


@dataclass(frozen=True)
class Round:
    votes: Vote
    store_port: int
    epoch: rollcall.Epoch
    is_stable: bool


class Rounds:
    def __init__(self, client: rollcall.Client, rejoin_delay_s: float = 0) -> None:
        self.client = client
        self._rejoin_delay_s = rejoin_delay_s
        self.previous_epoch: rollcall.Epoch | None = None  # None makes the next vote a veto
        self.last_error: rollcall.Error | None = None  # why the current round is incomplete
        self.was_excluded = False

    def run_round(self, votes: Vote, store_port: int, on_wait: Callable[[], None]) -> Round:
        """Rejoins if excluded. Calls `on_wait`, which may raise, every POLL_INTERVAL_S."""
        mismatch_deadline = time.monotonic() + _MISMATCH_TIMEOUT_S
        while True:
            veto = Vote.VETO if self.previous_epoch is None else Vote.NONE
            try:
                agreed = self.client.agree(rollcall.Op.OR, int(votes | veto) | store_port,
                                           POLL_INTERVAL_S)
                break
            except rollcall.ExcludedError as error:
                self.last_error, self.previous_epoch, self.was_excluded = error, None, True
                time.sleep(self._rejoin_delay_s)
                with contextlib.suppress(rollcall.TimeoutError, rollcall.NoAgentError,
                                         rollcall.NotMemberError):
                    self.client.rejoin()
            except (rollcall.TimeoutError, rollcall.NoAgentError) as error:
                self.last_error = error
                mismatch_deadline = time.monotonic() + _MISMATCH_TIMEOUT_S
            except (rollcall.NotMemberError, rollcall.ClusterMismatchError) as error:
                self.last_error = error
                if (isinstance(error, rollcall.ClusterMismatchError)
                        and time.monotonic() > mismatch_deadline):
                    raise
                time.sleep(POLL_INTERVAL_S)
            on_wait()
        result = Vote(agreed.value & ~_PORT_MASK)
        is_stable = (Vote.VETO not in result and self.previous_epoch is not None
                     and self.previous_epoch.number == agreed.epoch.number)
        self.previous_epoch, self.last_error = agreed.epoch, None
        return Round(result, agreed.value & _PORT_MASK, agreed.epoch, is_stable)


def poll_epoch(client: rollcall.Client, after: int = 0,
               timeout_s: float = 0) -> rollcall.Epoch | None:
    """Returns the latest epoch after `after`, or None if there is none that has this worker."""
    with contextlib.suppress(rollcall.TimeoutError, rollcall.NoAgentError, rollcall.ExcludedError,
                             rollcall.NotMemberError, rollcall.ClusterMismatchError):
        return client.wait_for_epoch(after, timeout_s)
    return None


def fetch_members(client: rollcall.Client) -> list[rollcall.Member]:
    """Returns the view, or nothing while the agent is unavailable."""
    with contextlib.suppress(rollcall.TimeoutError, rollcall.NoAgentError):
        return client.get_members()
    return []


def get_finish_count(client: rollcall.Client, handles: Collection[int]) -> int:
    """Returns the highest FINISHED_TAG among `handles`, live or not."""
    return max((int(member.tags.get(FINISHED_TAG, 0)) for member in fetch_members(client)
                if member.handle in handles), default=0)


def publish_finish_count(client: rollcall.Client, count: int) -> None:
    with contextlib.suppress(rollcall.TimeoutError, rollcall.NoAgentError):
        client.set_tag(FINISHED_TAG, str(count))


class EpochMonitor:
    """Detects that the workers of `epoch` must not continue."""

    def __init__(self, client: rollcall.Client, epoch: rollcall.Epoch, outage_timeout_s: float,
                 is_equivalent: Callable[[rollcall.Epoch], bool] = lambda _: False) -> None:
        """`is_equivalent` accepts a later epoch as a continuation of `epoch`."""
        self._client = client
        self._epoch = epoch
        self._outage_timeout_s = outage_timeout_s
        self._is_equivalent = is_equivalent
        self._outage_start: float | None = None
        self.is_replaced = False  # by a later epoch, which every node learns

    def wait_for_end(self, timeout_s: float) -> bool:
        """Returns whether the epoch was replaced, or this node has lost the quorum."""
        try:
            if timeout_s > 0:
                with contextlib.suppress(rollcall.TimeoutError):
                    self._client.wait_for_epoch(self._epoch.number, timeout_s)
            latest = self._client.wait_for_epoch(0, POLL_INTERVAL_S)
        except (rollcall.TimeoutError, rollcall.NoAgentError):
            return self._update_outage(_AGENT_RESTART_TIMEOUT_S)
        except rollcall.Error:
            return True
        if latest.number != self._epoch.number:
            if not self._is_equivalent(latest):
                self.is_replaced = True
                return True
            self._epoch = latest
        if latest.state != rollcall.EpochState.BLOCKED:
            self._outage_start = None
            return False
        # An isolated node reaches no verdict on its peers, hence the timeout.
        return (any(self._client.check(member.handle).is_gone for member in latest.members)
                or self._update_outage(self._outage_timeout_s))

    def _update_outage(self, timeout_s: float) -> bool:
        if self._outage_start is None:
            self._outage_start = time.monotonic()
        return time.monotonic() - self._outage_start >= timeout_s


def get_host(address: str) -> str:
    """Returns the host of `192.0.2.1:7950` or `[2001:db8::1]:7950`."""
    return address.rpartition(":")[0].strip("[]")
